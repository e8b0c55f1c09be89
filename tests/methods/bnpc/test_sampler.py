"""The sampler against enumeration, and its summaries against their definitions."""

from collections import Counter
from functools import cache, partial

import numpy as np
import pytest
from reference import bnpc as reference
from scipy import stats

from sctrees._base.parallel import Workers
from sctrees._methods.bnpc.chain import WARM_UP_STEPS, Sample, advance_chain, start_chain
from sctrees._methods.bnpc.estimate import compute_pear, estimate_clones, estimate_genotypes
from sctrees._methods.bnpc.gibbs import draw_genotypes, run_gibbs_sweep
from sctrees._methods.bnpc.mcmc import compute_lugsail_gelman_rubin
from sctrees._methods.bnpc.model import Calls, Model, build_tables, compute_beta_quadrature
from sctrees._methods.bnpc.parameters import initialize_parameters, update_parameters
from sctrees._methods.bnpc.split_merge import run_split_merge

N = np.nan
X = np.array([[1, 1, 0, 0], [1, N, 0, 0], [1, 0, 1, 0], [0, 0, 1, N], [N, 0, 0, 0]])
CALLS = Calls.from_codes(np.nan_to_num(X, nan=3).astype(np.int8))
FP = 0.05
FN = 0.2
CONCENTRATION = 1.5
PREVALENCE = np.array([0.7, 0.2, 0.4, 0.1])


def assert_drawn_from(drawn, exact):
    """Apply a chi-squared test to draws that are thinned enough to be nearly independent."""
    counts = Counter(drawn)
    observed, expected = np.array([(counts[labels], p * len(drawn)) for labels, p in exact.items()]).T
    assert stats.chisquare(observed, expected).statistic < 2 * len(exact)
    mean_clones = sum((max(labels) + 1) * p for labels, p in exact.items())
    assert np.mean([max(labels) + 1 for labels in drawn]) == pytest.approx(mean_clones, abs=0.06)


@cache
def compute_exact_posterior(paper):
    def compute_evidence(j, clones):
        return (
            reference.compute_beta_evidence(clones, FP, FN)
            if paper
            else reference.compute_prevalence_evidence(clones, FP, FN, PREVALENCE[j])
        )

    return reference.enumerate_posterior(X, compute_evidence, lambda n_clones: CONCENTRATION**n_clones)


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("moves", ["gibbs", "split-merge", "gibbs split-merge"])
def test_moves_sample_the_enumerated_posterior(paper, moves):
    theta, prior = compute_beta_quadrature() if paper else (np.array([0.0, 1]), np.array([1 - PREVALENCE, PREVALENCE]))
    tables = build_tables(theta, prior.reshape(len(theta), -1) * np.ones(4), np.full(4, FP), np.full(4, FN))
    rng = np.random.default_rng(0)
    clones = start_chain(CALLS, Model(paper), len(X), rng).clones
    drawn = []
    for _ in range(6000):
        draw_genotypes(clones, tables, rng)
        if "gibbs" in moves:
            clones = run_gibbs_sweep(CALLS, clones, tables, CONCENTRATION, rng)
        if "split-merge" in moves:
            clones = run_split_merge(CALLS, clones, tables, CONCENTRATION, 2 if "gibbs" in moves else 20, rng)
        clones = clones.compact_clusters()
        drawn.append(reference.canonicalize_labels(clones.label))
    assert_drawn_from(drawn[::2], compute_exact_posterior(paper))


@pytest.mark.parametrize("paper", [False, True])
def test_whole_chain_with_learned_concentration_and_prevalences(paper):
    def compute_evidence(j, clones):  # the last mutation is rare, and has the minimum prevalence
        if paper:
            return reference.compute_beta_evidence(clones, FP, FN)
        return reference.compute_prevalence_evidence(clones, FP, FN, 0.005 if j == 3 else None)

    model = Model(paper, FP, FN)
    chain = advance_chain(model, CALLS, WARM_UP_STEPS, 99, start_chain(CALLS, model, 1, np.random.default_rng(0))).chain
    drawn = []
    for _ in range(2000):
        chain = advance_chain(model, CALLS, 3, 10**6, chain).chain
        drawn.append(reference.canonicalize_labels(chain.clones.label))
    assert_drawn_from(
        drawn,
        reference.enumerate_posterior(
            X, compute_evidence, partial(reference.integrate_concentration, 5, 5**0.5 if paper else 1)
        ),
    )


def test_error_rate_follows_its_posterior():
    model = Model(false_positive=FP, concentration=1)
    rng = np.random.default_rng(0)
    zeros = np.array([9, 1, 2, 3])
    ones = np.array([4, 12, 9, 5])
    level_counts = np.array([np.zeros((3, 4), int), [zeros, ones, np.ones(4, int)]])
    parameters = initialize_parameters(CALLS, model, rng)
    drawn = []
    for _ in range(3000):
        parameters = update_parameters(parameters, level_counts, 5, model, rng)
        drawn.append(parameters.false_negative.mean)
    mean = np.linspace(0.005, 0.8, 160)
    shape = np.geomspace(2, 1000, 60)[:, None]
    density = stats.norm.pdf(mean, 0.2, 0.1) * stats.binom.pmf(3, 8, mean)  # the rare mutation has the mean rate
    for n_errors, n in zip(zeros[:3], (zeros + ones)[:3], strict=True):
        density = density * stats.betabinom.pmf(n_errors, n, shape, shape * (1 - mean) / mean)
    exact = stats.rv_discrete(values=(range(160), density.sum(axis=0) / density.sum()))
    assert np.mean(drawn) == pytest.approx(0.005 * (exact.mean() + 1), abs=0.008)
    assert np.std(drawn) == pytest.approx(0.005 * exact.std(), rel=0.1)


def test_gelman_rubin_detects_drift_and_separate_modes():
    trace = np.random.default_rng(0).normal(size=(4, 600, 4))
    trace[0, :, 1] += 2
    trace[:, :, 2] += np.linspace(0, 4, 600)
    trace[:, :, 3] = 0.1
    converged, separated, drifting, constant = compute_lugsail_gelman_rubin(trace)
    assert converged < 1.005
    assert min(separated, drifting) > 1.05
    assert constant == 1


def test_pear_matches_the_similarity_matrix_definition():
    label, *samples = np.random.default_rng(0).integers(4, size=(7, 25))
    samples[0] = samples[1] = label
    assert compute_pear(label, samples) == pytest.approx(reference.compute_pear(label, samples))


def build_sample(label, genotype, log_likelihood=0, log_posterior=0):
    return Sample(0, np.array(label), np.array(genotype, float), None, log_likelihood, log_posterior)


def test_genotypes_average_the_samples_with_exactly_the_clone():
    samples = [
        build_sample([0, 0, 1, 1, 2], [[0.9], [0.2], [0.0]]),
        build_sample([1, 1, 0, 0, 0], [[0.4], [0.7]]),
        build_sample([0, 0, 0, 0, 0], [[0.1]]),
    ]
    np.testing.assert_allclose(estimate_genotypes(np.array([0, 0, 1, 1, 2]), samples)[:, 0], [0.8, 0.2, 0])
    # No sample has exactly the last two cells as a clone, so the samples with a superset are used.
    np.testing.assert_allclose(estimate_genotypes(np.array([0, 0, 1, 2, 2]), samples)[2], 0.25)


@pytest.mark.parametrize(
    ("estimator", "expected"), [("mpear", (0, 0, 1, 1)), ("ml", (0, 1, 1, 1)), ("map", (0, 0, 0, 1))]
)
def test_estimators(estimator, expected):
    genotype = [[0, 1], [1, 0]]
    samples = [build_sample([0, 1, 1, 1], genotype, 1, 0), build_sample([0, 0, 0, 1], genotype, 0, 1)]
    samples += [build_sample([0, 0, 1, 1], genotype)] * 3
    assert reference.canonicalize_labels(estimate_clones(samples, estimator, Workers(1)).label) == expected
