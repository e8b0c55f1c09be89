"""The mixture models' pipeline: screen out doublets, run MCMC, estimate the clones, and score every cell."""

from dataclasses import replace

import numpy as np

from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bnpc.chain import WARM_UP_STEPS, Sample, build_sampler
from sctrees._methods.bnpc.doublets import Doublets, find_doublets
from sctrees._methods.bnpc.estimate import estimate_clones
from sctrees._methods.bnpc.mcmc import MAX_SAMPLES, StoppingRule, run_chains
from sctrees._methods.bnpc.model import MISSING, Calls, Model
from sctrees._methods.bnpc.parameters import ErrorRate, Parameters
from sctrees._methods.bnpc.phylogeny import build_clone_tree
from sctrees._methods.bnpc.result import CloneFit, FitOptions, Rate

_PILOT_CELLS = 4000  # bounds the cost of a pilot chain
_PILOT_ROUNDS = 2  # the second runs without the doublets that the first detected


def fit_clones(
    codes: Ints, is_germline: Bools, options: FitOptions, workers: Workers, rng: np.random.Generator
) -> CloneFit:
    """Fit `codes` (n_cells, n_mutations), in which 2 counts as 1. Germline variants are left out."""
    model, n_chains, stopping, estimator, detect_doublets = options
    has_zero = (codes == 0).any(axis=0) & ~is_germline
    has_one = ((codes == 1) | (codes == 2)).any(axis=0) & ~is_germline
    # If no mutation varies, the cells that have calls are one clone.
    is_used = has_zero & has_one if (has_zero & has_one).any() else has_zero | has_one
    codes = codes.compress(is_used, axis=1)
    is_foreign = np.zeros(len(codes), bool)
    cells = np.flatnonzero((codes != MISSING).any(axis=1))
    codes = codes[cells]
    codes[codes == 2] = 1
    n_cells, n_mutations = codes.shape
    bytes_per_mutation = 2 * n_cells + min(n_cells, 100) * (4 * MAX_SAMPLES + 100 * n_chains)
    require_memory(
        n_mutations * bytes_per_mutation + 2000 * n_cells, "Sampling the clones", "Choose mutations with `mask_var`."
    )
    sampled = _screen_singlets(codes, model, stopping, workers, rng) if detect_doublets else np.ones(n_cells, bool)
    posterior = run_chains(build_sampler(Calls.from_codes(codes[sampled]), model, n_chains, rng), stopping, workers)
    estimate = estimate_clones(posterior.samples, estimator, workers)
    parameters = _average_parameters(posterior.samples)
    label = np.full(n_cells, NULL)
    label[sampled] = estimate.label
    if detect_doublets:
        doublets = find_doublets(codes, label, estimate.genotype > 0.5, parameters, workers)
    else:
        is_real = np.ones(len(estimate.genotype), bool)
        doublets = Doublets(is_real, np.zeros(n_cells), np.zeros((n_cells, 2), int), estimate.membership, np.nan)

    # Cells in real clones keep their membership from the samples; the others get it from the genotypes.
    label = np.r_[np.where(doublets.is_real, np.cumsum(doublets.is_real) - 1, NULL), NULL][label]
    membership = doublets.membership.copy()
    sampled_membership = estimate.membership[label[sampled] >= 0][:, doublets.is_real]
    membership[label >= 0] = (
        sampled_membership + (1 - sampled_membership.sum(axis=1, keepdims=True)).clip(0) * membership[label >= 0]
    )
    label = np.where(label >= 0, label, membership.argmax(axis=1))
    presence = np.tile(np.where(has_zero | has_one, has_one, np.nan), (membership.shape[1], 1))
    presence[:, is_used] = estimate.genotype[doublets.is_real].clip(0, 1)

    def expand_rate(rate: ErrorRate) -> Rate:
        by_mutation: Floats = np.full(len(is_used), np.nan)
        by_mutation[is_used] = rate.by_mutation
        return Rate(rate.mean, by_mutation)

    return CloneFit(
        cells=cells,
        label=np.where(doublets.probability > 0.5, NULL, label),
        membership=(membership * (1 - doublets.probability[:, None]).astype(np.float32)).clip(0, 1),
        doublet_probability=doublets.probability,
        pair=doublets.pair,
        doublet_rate=doublets.rate,
        genotype=presence.round(),
        presence=presence,
        phylogeny=build_clone_tree(np.nan_to_num(presence)),
        is_used=is_used,
        is_germline=is_germline,
        is_foreign=is_foreign,
        false_positive=expand_rate(parameters.false_positive),
        false_negative=expand_rate(parameters.false_negative),
        concentration=parameters.concentration,
        posterior=posterior,
    ).sort_by_size()


def _screen_singlets(
    codes: Ints, model: Model, stopping: StoppingRule, workers: Workers, rng: np.random.Generator
) -> Bools:
    """Return the mask of probable singlets, according to the clones of a short pilot chain.

    Doublets would form clones of their own and inflate the false-positive rate. This also biases the first pilot chain,
    so a second one runs without the doublets that the first detected.
    """
    singlet = np.ones(len(codes), bool)
    pilot_stopping = replace(stopping, n_steps=WARM_UP_STEPS + 10)
    for _ in range(_PILOT_ROUNDS):
        cells = np.sort(rng.permutation(np.flatnonzero(singlet))[:_PILOT_CELLS])
        sampler = build_sampler(Calls.from_codes(codes[cells]), model, 1, rng)
        last_sample = run_chains(sampler, pilot_stopping, workers, "Pilot run").samples[-1]
        label = np.full(len(codes), NULL)
        label[cells] = last_sample.label
        singlet = (
            find_doublets(codes, label, last_sample.genotype > 0.5, last_sample.parameters, workers).probability <= 0.5
        )
        if singlet.all():
            break
    return singlet


def _average_parameters(samples: list[Sample]) -> Parameters:
    def average_rates(rates: list[ErrorRate]) -> ErrorRate:
        mean, shape, by_mutation, _ = (np.mean(values, axis=0) for values in zip(*rates, strict=True))
        return ErrorRate(float(mean), float(shape), by_mutation, rates[0].has_own_rate)

    sampled = [sample.parameters for sample in samples]
    return Parameters(
        sampled[0].theta,
        np.mean([parameters.prior for parameters in sampled], axis=0),
        average_rates([parameters.false_positive for parameters in sampled]),
        average_rates([parameters.false_negative for parameters in sampled]),
        float(np.mean([parameters.concentration for parameters in sampled])),
        sampled[0].common,
    )
