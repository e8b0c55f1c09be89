"""Variants that do not shape the tree: germline ones, and those that are called only in their carriers."""

import numpy as np
from scipy.special import betaln, expit, softmax

from sctrees._base.types import Bools, Floats, Ints
from sctrees._methods.bnpc.model import MISSING
from sctrees._methods.bnpc.tree.histories import HETEROZYGOUS, REFERENCE
from sctrees._methods.bnpc.tree.observations import count_codes
from sctrees._tree.tree import Tree

_MAX_GENOTYPES = 5  # of the mixture that separates individuals; clones with losses take some
_EM_ITERATIONS = 10
_MIN_FOREIGN_DIFFERENCES = 3  # two variants of one amplicon can drop out together
_COMMON_FRACTION = 0.3  # of mutant calls, from which a somatic variant counts as the patient's
_MAX_FOREIGN_SHARING = 0.25  # of the patient's mutant calls at those variants
_STRAY_CALL_PRIOR = (1, 200)  # Beta prior on the rate of calls outside the carriers


def count_calls_by_group(codes: Ints, group: Ints, n_groups: int) -> Ints:
    """Return the counts (n_groups, n_variants, 4) of `codes`, missing ones last, for the cells with a group."""
    return np.array([count_codes(codes[group == index]) for index in range(n_groups)])


def _fit_genotype_mixture(germline: Ints, log_emission: Floats) -> tuple[Ints, Floats]:
    """Add genotypes while the BIC improves, each from the worst-fitting cell. Return them and the cells' posteriors."""
    n_cells, n_variants = germline.shape
    indicator = (germline[:, :, None] == np.arange(3)).reshape(n_cells, -1).astype(np.float32)

    def update_genotypes(posterior: Floats) -> Ints:
        return ((posterior.T @ indicator).reshape(-1, n_variants, 3) @ log_emission.T).argmax(axis=2)

    def score_genotypes(genotype: Ints) -> Floats:
        return indicator @ log_emission[genotype].reshape(len(genotype), -1).T

    posterior = np.ones((n_cells, 1))
    genotype = update_genotypes(posterior)
    fit = score_genotypes(genotype)[:, 0]
    for _ in range(_MAX_GENOTYPES - 1):
        seeds = np.argsort(fit - indicator @ np.tile(log_emission.max(axis=0), n_variants))[: max(3, n_cells // 200)]
        trial = np.r_[genotype, update_genotypes(np.isin(np.arange(n_cells), seeds)[:, None].astype(float))]
        weight = np.r_[posterior.sum(axis=0), len(seeds)]
        for _ in range(_EM_ITERATIONS):
            log_joint = score_genotypes(trial) + np.log(weight / weight.sum())
            trial_posterior = softmax(log_joint, axis=1)
            trial = update_genotypes(trial_posterior)
            weight = trial_posterior.sum(axis=0) + 1e-3
        trial_fit = np.logaddexp.reduce(log_joint, axis=1)
        if (trial_fit - fit).sum() < n_variants * np.log(3) + np.log(n_cells):
            break
        genotype, posterior, fit = trial, trial_posterior, trial_fit
    return genotype, posterior


def find_foreign_cells(germline: Ints, somatic: Ints, emission: Floats) -> Bools:
    """Return the cells of other individuals than the most frequent one, from the codes of both kinds of variants.

    Their germline genotype lacks alleles of the patient's. A clone can lose those too, but it shares the patient's
    common somatic variants; if there are none, the genotype must also have an allele that the patient lacks.
    """
    is_foreign = np.zeros(len(germline), bool)
    if germline.shape[1] < _MIN_FOREIGN_DIFFERENCES:
        return is_foreign
    genotype, posterior = _fit_genotype_mixture(germline, np.log(emission))
    group = posterior.argmax(axis=1)
    patient = np.bincount(group).argmax()
    counts = count_calls_by_group(somatic, group, len(genotype))
    mutant = counts[:, :, 1:MISSING].sum(axis=2)
    called = mutant + counts[:, :, 0]
    is_common = mutant[patient] > _COMMON_FRACTION * called[patient]
    sharing = mutant[:, is_common].sum(axis=1) / called[:, is_common].sum(axis=1).clip(1)
    differs = genotype != genotype[patient]
    lacks_allele = (differs & (genotype != HETEROZYGOUS)).any(axis=1)
    has_new_allele = (differs & (genotype[patient] != HETEROZYGOUS)).any(axis=1)
    is_unrelated = sharing < _MAX_FOREIGN_SHARING * sharing[patient] if is_common.any() else has_new_allele
    return (lacks_allele & is_unrelated & (differs.sum(axis=1) >= _MIN_FOREIGN_DIFFERENCES))[group]


def map_germline(tree: Tree, counts: Ints, emission: Floats, log_change: float) -> tuple[Ints, Floats]:
    """Return each node's best genotype and its probability of presence, from `counts` (n_nodes, n_variants, 3).

    A heterozygous genotype may lose either allele on an edge, with the log prior `log_change`.
    """
    transition = np.where(np.eye(3, dtype=bool), 0, -np.inf)
    transition[HETEROZYGOUS, [0, 2]] = log_change
    below = counts.astype(float) @ np.log(emission).T
    for node in range(tree.n_nodes - 1, 0, -1):
        below[tree.parent[node]] += (below[node][:, None] + transition).max(axis=2)
    below[0, :, HETEROZYGOUS] += 1e-6  # without calls
    genotype = below.argmax(axis=2).astype(np.int8)
    for node in range(1, tree.n_nodes):
        below[node] += transition[genotype[tree.parent[node]]]
        genotype[node] = below[node].argmax(axis=1)
    return genotype, expit(below[:, :, 1:].max(axis=2) - below[:, :, REFERENCE])


def place_by_carriers(tree: Tree, counts: Ints) -> Floats:
    """Return the posterior of each variant's node of gain (n_nodes, n_variants), with missing calls as absent.

    `counts` is (n_nodes, n_variants, 4). Any fraction of the carriers may be called.
    """
    mutant = tree.sum_below(counts[:, :, 1:MISSING].sum(axis=2))
    other = tree.sum_below(counts.sum(axis=2)) - mutant
    outside = betaln(_STRAY_CALL_PRIOR[0] + mutant[0] - mutant, _STRAY_CALL_PRIOR[1] + other[0] - other)
    log_posterior = betaln(1 + mutant, 1 + other) + outside
    if tree.n_children[0] == 1 and not counts[0].any():  # the trunk has all the cells
        log_posterior[0] = -np.inf
    return softmax(log_posterior, axis=0)
