"""BnpC's posterior over all partitions of a few cells, from the paper's equations. NaN is a missing call."""

from functools import cache
from itertools import combinations, product
from math import factorial, prod

import numpy as np
from scipy import integrate, special, stats


def enumerate_partitions(n):
    """Return each partition once, with clones numbered in order of appearance."""
    labelings = [()]
    for _ in range(n):
        labelings = [(*labels, k) for labels in labelings for k in range(max(labels, default=-1) + 2)]
    return labelings


def canonicalize_labels(labels):
    index_by_label = {}
    return tuple(index_by_label.setdefault(label, len(index_by_label)) for label in labels)


def compute_likelihood(calls, theta, fp, fn):
    """Return equation 1, for one mutation in the cells of one clone."""
    observed = [x for x in calls if not np.isnan(x)]
    return prod(theta * (1 - fn) ** x * fn ** (1 - x) + (1 - theta) * fp**x * (1 - fp) ** (1 - x) for x in observed)


def compute_beta_evidence(clones, fp, fn):
    """Return the marginal likelihood when each clone's theta is Beta(1/4, 1/4)."""
    options = {"weight": "alg", "wvar": (-0.75, -0.75)}
    return prod(
        integrate.quad(lambda theta, calls=calls: compute_likelihood(calls, theta, fp, fn), 0, 1, **options)[0]
        / special.beta(0.25, 0.25)
        for calls in clones
    )


def compute_prevalence_evidence(clones, fp, fn, prevalence=None):
    """Return the marginal likelihood when each clone's theta is 0 or 1. A `prevalence` of None is Beta(1/4, 1/4)."""
    total = 0
    for genotype in product((0, 1), repeat=len(clones)):
        ones = sum(genotype)
        zeros = genotype.count(0)
        if prevalence is None:
            prior = special.beta(0.25 + ones, 0.25 + zeros) / special.beta(0.25, 0.25)
        else:
            prior = prevalence**ones * (1 - prevalence) ** zeros
        total += prior * prod(
            compute_likelihood(calls, theta, fp, fn) for calls, theta in zip(clones, genotype, strict=True)
        )
    return total


@cache
def integrate_concentration(n_cells, shape, n_clones):
    """Integrate the concentration's factor of the Chinese restaurant process over its Gamma prior."""
    return integrate.quad(lambda a: a**n_clones / special.poch(a, n_cells) * stats.gamma.pdf(a, shape), 0, 60)[0]


def enumerate_posterior(calls, evidence, weight_of_count):
    """Return each partition's probability.

    `evidence(mutation, clones)` takes each clone's calls; `weight_of_count(K)` is the concentration's factor.
    """
    weights = {}
    for labels in enumerate_partitions(len(calls)):
        clones = [calls[np.array(labels) == k] for k in range(max(labels) + 1)]
        partition_prior = weight_of_count(len(clones)) * prod(factorial(len(clone) - 1) for clone in clones)
        weights[labels] = partition_prior * prod(evidence(j, [c[:, j] for c in clones]) for j in range(calls.shape[1]))
    total = sum(weights.values())
    return {labels: weight / total for labels, weight in weights.items()}


def compute_pear(label, samples):
    """Return Fritsch and Ickstadt's criterion, from the posterior similarity matrix."""
    pairs = list(combinations(range(len(label)), 2))
    together = np.array([label[i] == label[j] for i, j in pairs])
    similarity = np.array([np.mean([sample[i] == sample[j] for sample in samples]) for i, j in pairs])
    expected = together.sum() * similarity.sum() / len(pairs)
    return (together @ similarity - expected) / ((together.sum() + similarity.sum()) / 2 - expected)


def enumerate_trees(n_nodes):
    """Return the parents of each labeled tree whose root is node 0, and each node's ancestors with itself."""
    trees = []
    for parents in product(range(n_nodes), repeat=n_nodes - 1):
        ancestors = [{node} for node in range(n_nodes)]
        for _ in range(n_nodes):
            ancestors[1:] = [{node} | ancestors[parent] for node, parent in enumerate(parents, 1)]
        if all(0 in path for path in ancestors):
            trees.append(ancestors)
    return trees


def enumerate_histories(ancestors):
    """Return each history: the node of gain, the genotype after its event or None, and the nodes' genotypes."""
    nodes = range(len(ancestors))
    histories = [(0, None, (0,) * len(ancestors))]
    for gain in nodes[1:]:
        gained = tuple(int(gain in ancestors[node]) for node in nodes)
        histories.append((gain, None, gained))
        for event, after in product(nodes, (0, 2)):
            if gained[event] and (event != gain or after == 2):
                histories.append((gain, after, tuple(after if event in ancestors[k] else gained[k] for k in nodes)))
    return histories


def compute_call_probability(calls, genotypes, priors):
    """Return the probability of one variant's calls, with the rates integrated over the Beta `priors`."""
    n = np.zeros((3, 3))
    np.add.at(n, (list(genotypes), list(calls)), 1)

    def integrate_rate(errors, correct, prior):
        return special.beta(prior[0] + errors, prior[1] + correct) / special.beta(*prior)

    weak = priors["weak_probability"]
    dropout = [integrate_rate(n[1, 0] + n[1, 2], n[1, 1], priors[name]) for name in ("dropout", "weak")]
    probability = ((1 - weak) * dropout[0] + weak * dropout[1]) * integrate_rate(n[1, 2], n[1, 0], priors["share"])
    for correct, heterozygous, opposite in (n[0], n[2, ::-1]):
        probability *= (
            integrate_rate(heterozygous + opposite, correct, priors["error"]) * 0.9**heterozygous * 0.1**opposite
        )
    return probability


def enumerate_tree_posterior(likelihood, doublet_weight, priors, node_prior, event_prior, max_nodes):
    """Return the posterior of (number of nodes, number of events, each variant's genotypes in the singlets).

    `likelihood` is (n_cells, n_variants, 3): of the data given each call, with ones where it is missing.
    """
    n_cells, n_variants, _ = likelihood.shape

    @cache
    def compute_evidence(j, cells, genotypes):
        return sum(
            prod(likelihood[cell, j, call] for cell, call in zip(cells, calls, strict=True))
            * compute_call_probability(calls, genotypes, priors)
            for calls in product(range(3), repeat=len(cells))
        )

    @cache
    def compute_dirichlet_multinomial(choices, n):
        return factorial(n - 1) * prod(factorial(choices.count(k)) for k in range(n)) / factorial(len(choices) + n - 1)

    weights = {}
    for n in range(1, max_nodes + 1):
        for ancestors in enumerate_trees(n):
            histories = enumerate_histories(ancestors)
            for labels in product(*(range(-(weight > 0), n) for weight in doublet_weight)):
                cells = tuple(cell for cell in range(n_cells) if labels[cell] >= 0)
                prior = (
                    node_prior**n / factorial(n - 1) * compute_dirichlet_multinomial(tuple(labels[c] for c in cells), n)
                )
                prior *= prod(weight for weight, label in zip(doublet_weight, labels, strict=True) if label < 0)
                options = [
                    (gain, event, tuple(genotype[labels[c]] for c in cells)) for gain, event, genotype in histories
                ]
                for choice in product(options, repeat=n_variants):
                    gains, events, genotypes = zip(*choice, strict=True)
                    weight = (
                        prior
                        * compute_dirichlet_multinomial(gains, n)
                        * prod(event_prior[e] for e in events if e is not None)
                    )
                    weight *= prod(compute_evidence(j, cells, genotype) for j, genotype in enumerate(genotypes))
                    key = n, n_variants - events.count(None), genotypes
                    weights[key] = weights.get(key, 0) + weight
    total = sum(weights.values())
    return {key: weight / total for key, weight in weights.items()}
