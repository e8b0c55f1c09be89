"""The tree model's sampler against enumeration, and its summaries against their definitions."""

from collections import Counter

import numpy as np
import pytest
from reference import bnpc as reference
from scipy import stats

from sctrees._base.parallel import Workers
from sctrees._methods.bnpc.tree import chain
from sctrees._methods.bnpc.tree.chain import NODE_PRIOR, Chain, State, StepOptions, Target, advance_chain, start_at_root
from sctrees._methods.bnpc.tree.estimate import compute_support
from sctrees._methods.bnpc.tree.observations import build_observations
from sctrees._methods.bnpc.tree.rates import RatePriors
from sctrees._methods.bnpc.tree.reads import Reads, compute_read_likelihood, fit_read_model
from sctrees._methods.bnpc.tree.scores import score_cells

CODES = np.array([[1, 1], [2, 0], [0, 3]], np.int8)
PRIORS = RatePriors(np.array([0.1, 0.2, 0.4]), np.array([2.0, 3, 4]), (True, True, True), True, 0.2)
PSEUDOCOUNTS = {"error": (2, 18), "dropout": (3, 12), "share": (4, 6), "weak": (6, 6), "weak_probability": 0.2}
DOUBLET_WEIGHT = (0.02, 0, 0)


@pytest.mark.parametrize("has_reads", [False, True])
def test_chain_samples_the_enumerated_posterior(has_reads, monkeypatch):
    monkeypatch.setattr(chain.Target, "log_event_prior", np.log(0.3))  # so that events are frequent
    monkeypatch.setattr(chain, "_MIN_EVENT_CANDIDATES", (0, 0.5))
    likelihood = np.r_[np.eye(3), np.ones((1, 3))][CODES]
    if has_reads:
        likelihood[0, 0] = 0.5, 1, 0.1
        likelihood[1, 1] = 1, 0.3, 0
    observed = likelihood[CODES < 3].astype(np.float32) if has_reads else None
    data = build_observations(CODES, observed, has_zygosity=True)
    log_doublet = np.array([np.log(DOUBLET_WEIGHT[0]), -np.inf, -np.inf])
    target = Target(data, log_doublet, np.zeros((0, 3), int), 6.0, 4)
    start = Chain(start_at_root(data, PRIORS), np.random.default_rng(0))
    samples = advance_chain(StepOptions(15, learns_priors=False), target, 3000, 1, start).samples
    drawn = [
        (
            len(s.parent),
            np.count_nonzero(s.history[:, 1]),
            tuple(map(tuple, s.compute_genotypes()[s.label[s.label >= 0]].T)),
        )
        for s in samples
    ]
    exact = reference.enumerate_tree_posterior(
        likelihood, DOUBLET_WEIGHT, PSEUDOCOUNTS, 6 * NODE_PRIOR, {0: 0.3, 2: 0.3}, 4
    )
    for summarize in (lambda key: key[:2], lambda key: key[2][0], lambda key: key[2][1]):
        expected = Counter()
        for key, probability in exact.items():
            expected[summarize(key)] += probability * len(drawn)
        observed = Counter(map(summarize, drawn))
        terms = [(observed[key] - n) ** 2 / n for key, n in expected.items() if n > 5]
        assert len(terms) > 5
        assert sum(terms) < 4 * len(terms)
    assert np.mean([key[0] for key in drawn]) == pytest.approx(sum(key[0] * p for key, p in exact.items()), abs=0.04)


def build_state(parent, gain):
    history = np.c_[gain, np.zeros((len(gain), 2), int)]
    return State(np.array(parent), np.zeros(1, np.int32), history, PRIORS, np.zeros((3, len(gain), 3)))


def test_support_counts_the_samples_with_the_node_below_the_same_ancestor():
    chain_of_three = build_state([-1, 0, 1, 2], [1, 2, 3])
    with_an_empty_node = build_state([-1, 0, 1, 2, 3], [1, 3, 4])
    branched = build_state([-1, 0, 1, 1], [1, 3, 2])
    merged = build_state([-1, 0, 1], [1, 2, 2])
    support = compute_support(chain_of_three, [chain_of_three, with_an_empty_node, branched, merged])
    np.testing.assert_array_equal(support, [np.nan, 1, 1, 0.5])


def test_cells_are_scored_against_each_clone_and_each_detectable_pair():
    rng = np.random.default_rng(0)
    genotype = np.array([[0, 0, 0, 1], [1, 1, 0, 1], [2, 1, 0, 1], [1, 0, 1, 0]], np.int8)
    size = np.array([0, 5, 3, 2])
    emission = rng.dirichlet([1, 1, 1], (4, 3))
    codes = rng.integers(4, size=(30, 4), dtype=np.int8)
    data = build_observations(codes, None, has_zygosity=True)
    scores = score_cells(data, np.array([-1, 0, 1, 1]), genotype, emission, size, Workers(1), detect_doublets=True)

    def compute_likelihood(row):
        return np.c_[emission[range(4), row], np.ones(4)][range(4), codes].prod(axis=1)

    singlet = np.array([compute_likelihood(row) for row in genotype[1:]]).T * size[1:] / 10
    np.testing.assert_allclose(scores.membership, singlet / singlet.sum(axis=1, keepdims=True), atol=1e-5)
    np.testing.assert_allclose(scores.log_singlet, np.log(singlet.sum(axis=1)), atol=1e-5)
    # The first two clones give the genotype of the first, and either with the third is heterozygous throughout.
    detectable = 2 * 0.8 * 0.2
    odds = scores.doublet_rate / (1 - scores.doublet_rate * detectable)
    np.testing.assert_allclose(scores.log_doublet, np.log(odds * detectable * compute_likelihood([1] * 4)), atol=1e-5)


def test_read_likelihood_is_beta_binomial_with_fitted_parameters():
    rng = np.random.default_rng(0)
    shapes = np.array([[1, 99], [4, 4], [99, 1]])
    total = rng.integers(20, 60, 6000)
    mutant = stats.betabinom.rvs(total, *shapes[rng.integers(3, size=6000)].T, random_state=rng)
    np.testing.assert_allclose(fit_read_model(mutant, total), [0.01, 100, 8], rtol=0.3)
    reads = Reads(np.array([[2, 0, 9]]), np.array([[10, 0, 9]]))
    likelihood = compute_read_likelihood(np.array([[0, 1, 3]], np.int8), reads, np.array([0.01, 100, 8]))
    expected = stats.betabinom.pmf(2, 10, *shapes.T)
    np.testing.assert_allclose(likelihood, [expected / expected.max(), [0, 1, 1]], atol=1e-6)
