"""Simulations for the tests and benchmarks of BGP."""

import numpy as np
import pandas as pd
from anndata import AnnData

import sctrees as sct

NOISE_KINDS = ("Gaussian", "overdispersed", "sparse", "raw sparse")
_N_TRANSCRIPTOME_GENES = 1000  # the simulated genes have the mean abundance of one among these
_N_BACKGROUND_GENES = 120  # constant genes that share the remaining UMIs


def simulate_null_genes(n_cells, n_genes_per_kind, seed=0):
    """Simulate each kind around smooth trends. Counts are negative binomial, log-transformed except the last kind."""
    adata = sct.datasets.branching_genes(n_cells, [np.inf] * (len(NOISE_KINDS) * n_genes_per_kind), noise=0.2, rng=seed)
    rng = np.random.default_rng(seed + 1)
    adata.var["kind"] = np.repeat(NOISE_KINDS, n_genes_per_kind)
    for kind, mean_count in zip(NOISE_KINDS[1:], (5, 0.2, 0.2), strict=True):
        genes = (adata.var["kind"] == kind).to_numpy()
        rate = np.exp(adata.layers["true_mean"][:, genes])
        counts = rng.poisson(mean_count * rate / rate.mean(axis=0) * rng.exponential(size=rate.shape))
        adata.X[:, genes] = counts if kind.startswith("raw") else np.log1p(counts)
    return adata


def simulate_umi_counts(n_cells, times, n_umis, *, split=0.25, depth_ratio=1, curves="gp", seed=0):
    """Simulate negative binomial counts of genes that branch at `times`, followed by constant background genes.

    Abundances, dispersions and library sizes are log-normal. The cells of arm A are `depth_ratio` times as deep.
    `var["simulated"]` marks the genes of `times`. `curves` is "gp", as in the paper, or "ramps".
    """
    truth = sct.datasets.branching_genes(n_cells, times, split=split, rng=seed)
    rng = np.random.default_rng(seed + 1)
    rate = np.exp(truth.layers["true_mean"] if curves == "gp" else _draw_ramps(truth.obs, times, rng))
    rate *= rng.lognormal(-0.5, 1, len(times)) / rate.mean(axis=0) / max(_N_TRANSCRIPTOME_GENES, 2 * len(times))
    background = np.full((n_cells, _N_BACKGROUND_GENES), (1 - rate.sum(axis=1).mean()) / _N_BACKGROUND_GENES)
    rate = np.c_[rate, background]
    depth = n_umis * rng.lognormal(-0.125, 0.5, n_cells) * np.where(truth.obs["true_arm"] == "A", depth_ratio, 1)
    dispersion = rng.lognormal(np.log(0.2), 0.5, rate.shape[1])
    counts = rng.poisson(depth[:, None] * rate * rng.gamma(1 / dispersion, dispersion, rate.shape))
    true_time = np.r_[times, np.full(_N_BACKGROUND_GENES, np.inf)]
    var = {
        "true_time": true_time,
        "branches": true_time < 1,
        "true_dispersion": dispersion,
        "simulated": np.arange(len(true_time)) < len(times),
    }
    obs = truth.obs.assign(true_depth=depth)
    return AnnData(counts.astype(np.float32), obs, pd.DataFrame(var, [f"gene{i}" for i in range(len(true_time))]))


def _draw_ramps(obs, times, rng):
    """Return log rates (n_cells, n_genes) that no Matern kernel generated: a linear trend, and a ramp on one arm.

    The ramp rises, or for a third of the genes falls, 3- to 100-fold within 0.1 to 0.5 of the pseudotime.
    """
    time = obs[["pseudotime"]].to_numpy()
    n_genes = len(times)
    height = rng.uniform(np.log(3), np.log(100), n_genes) * rng.choice([1, 1, -1], n_genes)
    progress = np.clip((time - times) / rng.uniform(0.1, 0.5, n_genes), 0, 1)
    is_on_arm = obs["true_arm"].cat.codes.to_numpy()[:, None] == rng.integers(2, size=n_genes)
    return rng.normal(size=n_genes) * time + is_on_arm * height * progress
