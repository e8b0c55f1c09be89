"""Simulated mutation calls of cells from known clones."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.methods.bnpc import build_clone_tree_slots, make_clone_names
from sctrees._adata.storage.results import store_result
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.parallel import split_range
from sctrees._base.types import NULL, Bools, Floats, Ints, Seed
from sctrees._methods.bnpc.phylogeny import build_clone_tree

_READ_ERROR = 0.002
_AMPLIFICATION_SHAPE = 5  # of the gamma distribution of each allele's yield
_CALL_THRESHOLDS = (0.1, 0.9)  # fractions of mutant reads from which a call is 1 and 2
_POPULATION_FREQUENCY = 0.4  # of each germline variant


@fill_shared_docs
def clones(
    n_cells: int = 600,
    n_mutations: int = 60,
    n_clones: int = 8,
    *,
    false_negative: float | tuple[float, float] = 0.2,
    false_positive: float = 0.001,
    missing: float = 0.1,
    doublets: float = 0.0,
    n_germline: int = 0,
    normal: bool = False,
    depth: float | None = None,
    unevenness: float = 0.5,
    n_samples: int = 3,
    rng: Seed = 0,
) -> AnnData:
    """Simulate noisy mutation calls of cells from clones on a random tree, in several samples.

    Parameters
    ----------
    n_cells, n_mutations, n_clones
        Every clone has at least one cell, and gains at least one mutation over its parent.
    false_negative
        The probability that a mutation is called absent, or the range from which each mutation draws its own.
    false_positive, missing
        The probabilities that an absent mutation is called present, and of a missing call.
    doublets
        The probability that a second cell of the same sample is measured with the first.
    n_germline
        The number of further variants that are heterozygous in every cell.
    normal
        Make the first clone normal cells, from which the founding clone descends.
    depth
        Also simulate read counts of this mean, and call 0, 1 or 2 from them. Each allele then drops out with the
        probability `false_negative`, and a site that loses both is missing.
    unevenness
        The standard deviation of the log of a clone's fraction, which is drawn anew for each sample.
    n_samples
        The number of samples.
    {rng}

    Returns
    -------
    The calls in `X`, with NaN for missing ones; `obs["sample"]`; `layers["mutant"]` and `layers["total"]` with
    `depth`; and `var["population_frequency"]` with `n_germline`. The truth is in `obs["true_clone"]`,
    `obs["true_doublet"]`, `obs["true_partner"]` (a doublet's second clone), `var["true_false_negative"]`,
    `varm["true_genotypes"]`, the clone fractions of the samples in `uns["truth"]["fractions"]`, and the clone tree
    under the key `"truth"`.

    Examples
    --------
    >>> adata = sct.datasets.clones(false_negative=(0.05, 0.7), n_germline=10, normal=True, depth=30)
    """
    if not 1 + normal <= n_clones <= min(n_cells, n_mutations) or n_samples < 1:
        raise InputError(
            f"`n_clones` must be from {1 + normal} to {min(n_cells, n_mutations)}, and `n_samples` at least 1."
        )
    if n_germline < 0 or (depth is not None and not depth > 0):
        raise InputError(f"`n_germline` must be at least 0 and `depth` positive, not {n_germline!r} and {depth!r}.")
    probabilities = {"false_negative": false_negative, "false_positive": false_positive, "missing": missing}
    for name, probability in (probabilities := probabilities | {"doublets": doublets}).items():
        if not 0 <= np.min(probability) <= np.max(probability) <= 1:
            raise InputError(f"`{name}` must be from 0 to 1, not {probability!r}.")
    generator = np.random.default_rng(rng)
    somatic = _draw_genotypes(n_clones - normal, n_mutations, generator)
    somatic = np.r_[np.zeros((int(normal), n_mutations), bool), somatic]
    genotype = np.c_[somatic, np.ones((n_clones, n_germline), bool)]
    n_variants = genotype.shape[1]
    fraction = generator.lognormal(0, unevenness, (n_samples, n_clones))
    fraction /= fraction.sum(axis=1, keepdims=True)
    sample = generator.integers(n_samples, size=n_cells)
    label, partner = np.empty((2, n_cells), int)
    for s in range(n_samples):
        label[sample == s], partner[sample == s] = generator.choice(n_clones, (2, (sample == s).sum()), p=fraction[s])
    label[generator.choice(n_cells, n_clones, replace=False)] = np.arange(n_clones)
    is_doublet = generator.random(n_cells) < doublets
    partner = np.where(is_doublet, partner, label)
    if isinstance(false_negative, tuple | list):
        dropout = generator.uniform(false_negative[0], false_negative[1], n_variants)
    else:
        dropout = np.full(n_variants, false_negative)
    calls = np.empty((n_cells, n_variants), np.float32)
    layers = {name: np.empty(calls.shape, np.int32) for name in ("mutant", "total") if depth}
    for rows in split_range(n_cells, 4096):
        first, second = genotype[label[rows]], genotype[partner[rows]]
        draws = generator.random((2, *first.shape))
        if depth is None:
            calls[rows] = np.where(
                draws[0] < missing, np.nan, draws[1] < np.where(first | second, 1 - dropout, false_positive)
            )
        else:
            is_artifact = draws[1] < false_positive
            alleles = np.array([first | is_artifact, second & is_doublet[rows, None]])
            mutant, total = _draw_reads(alleles, is_doublet[rows], dropout, depth * (draws[0] >= missing), generator)
            layers["mutant"][rows], layers["total"][rows] = mutant, total
            calls[rows] = np.where(total > 0, np.digitize(mutant / total.clip(1), _CALL_THRESHOLDS), np.nan)

    names = make_clone_names(n_clones)
    samples = [f"S{s + 1}" for s in range(n_samples)]
    obs = {
        "sample": pd.Categorical.from_codes(sample, pd.Index(samples)),
        "true_clone": pd.Categorical.from_codes(label, pd.Index(names)),
        "true_doublet": is_doublet,
        "true_partner": pd.Categorical.from_codes(np.where(is_doublet, partner, NULL), pd.Index(names)),
    }
    variants = [*(f"mutation{j}" for j in range(n_mutations)), *(f"snp{j}" for j in range(n_germline))]
    var = pd.DataFrame({"true_false_negative": dropout}, variants)
    if n_germline:
        var["population_frequency"] = np.repeat([0, _POPULATION_FREQUENCY], [n_mutations, n_germline])
    adata = AnnData(calls, pd.DataFrame(obs, [f"cell{i}" for i in range(n_cells)]), var, layers=layers)
    slots = build_clone_tree_slots("truth", build_clone_tree(somatic.astype(float)), var.index[:n_mutations], label)
    slots["uns"]["fractions"] = pd.DataFrame(fraction, samples, names)
    slots["varm"] = {"true_genotypes": pd.DataFrame(genotype.T.astype(np.float32), adata.var_names, names)}
    params = probabilities | {"n_germline": n_germline, "normal": normal, "depth": depth, "unevenness": unevenness}
    store_result(adata, "truth", tool="simulation", params=params | {"rng": rng}, **slots)
    return adata


def _draw_genotypes(n_clones: int, n_mutations: int, rng: np.random.Generator) -> Bools:
    """Draw the genotypes (n_clones, n_mutations) of a random recursive tree."""
    clone = np.arange(n_clones)
    genotype = rng.permutation(np.r_[clone, rng.integers(n_clones, size=n_mutations - n_clones)]) == clone[:, None]
    for k in clone[1:]:
        genotype[k] |= genotype[rng.integers(k)]
    return genotype


def _draw_reads(
    is_mutant: Bools, is_doublet: Bools, dropout: Floats, depth: Floats, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Draw the mutant and total reads of droplets whose two cells are heterozygous at `is_mutant` (2, ...)."""
    shape = (2, *is_mutant.shape)  # [allele, cell of the droplet, droplet, variant]
    amplified = rng.gamma(_AMPLIFICATION_SHAPE, size=shape) * (rng.random(shape) >= dropout)
    amplified[:, 1] *= is_doublet[:, None]
    product = amplified.sum(axis=(0, 1))
    frequency = (amplified[0] * is_mutant).sum(axis=0) / product.clip(1e-300)
    total = rng.poisson(depth * (product > 0) * rng.gamma(2, 1 / 2, product.shape))
    return rng.binomial(total, _READ_ERROR + (1 - 2 * _READ_ERROR) * frequency), total
