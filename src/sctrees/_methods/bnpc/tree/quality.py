"""Each cell's posterior over the nodes if dropout differs between cells, and the ancestors that this makes needless.

Poorly amplified cells lack mutations at random. Under shared rates, those that happen to lack the same ones form an
ancestral clone; so do cells with few calls, which fit every node of a clade.
"""

from math import log

import numpy as np
from scipy.special import expit, gammaln, logit, softmax

from sctrees._base.parallel import Workers
from sctrees._base.types import Floats
from sctrees._methods.bnpc.tree.chain import State
from sctrees._methods.bnpc.tree.histories import HETEROZYGOUS
from sctrees._methods.bnpc.tree.observations import Observations
from sctrees._methods.bnpc.tree.scores import CellScores, score_cells

_DROPOUT_SHIFTS = (0.0, -1.0, 1.0, 2.5)  # of a cell's log odds of dropout
_EM_ITERATIONS = 30
_MIN_CLONE_EVIDENCE = 3.0  # the log-likelihood that an ancestor's own cells must add; by chance under 1%
_MAX_TESTED_CELLS = 20  # an ancestor with more cells of probability above 0.99 needs no test


def compute_membership(data: Observations, state: State, emission: Floats, size: Floats, workers: Workers) -> Floats:
    """Return each cell's probability of each node (n_cells, n_nodes), which is zero for a needless ancestor."""
    genotype = state.compute_genotypes()
    is_singlet = state.label >= 0

    def score_shift(shift: float) -> CellScores:
        shifted = _shift_dropout(emission, shift)
        return score_cells(data, state.parent, genotype, shifted, size, workers, detect_doublets=False)

    log_likelihood = np.array([score_shift(shift).log_singlet for shift in _DROPOUT_SHIFTS])
    weight = np.full((len(_DROPOUT_SHIFTS), 1), 1 / len(_DROPOUT_SHIFTS))
    for _ in range(_EM_ITERATIONS):
        log_joint = log_likelihood + np.log(weight)
        posterior = softmax(log_joint, axis=0)
        weight = posterior[:, is_singlet].mean(axis=1, keepdims=True) + 1e-9
    gain = (np.logaddexp.reduce(log_joint) - log_likelihood[0])[is_singlet].sum()
    if gain < log(len(is_singlet)):  # about the BIC: the cells do not differ
        return _drop_ancestors(state, score_shift(0).membership, size)
    membership = np.zeros((len(is_singlet), len(size)))
    for shift, probability in zip(_DROPOUT_SHIFTS, posterior, strict=True):
        membership += probability[:, None] * score_shift(shift).membership
    return _drop_ancestors(state, membership, size)


def _shift_dropout(emission: Floats, shift: float) -> Floats:
    """Return `emission` (n_variants, 3, 3) with `shift` added to each heterozygote's log odds of dropout."""
    detected = emission[:, HETEROZYGOUS, HETEROZYGOUS].clip(max=1 - 1e-9)
    shifted_detected = expit(logit(detected) - shift)
    shifted = emission.copy()
    shifted[:, HETEROZYGOUS] *= ((1 - shifted_detected) / (1 - detected))[:, None]
    shifted[:, HETEROZYGOUS, HETEROZYGOUS] = shifted_detected
    return shifted


def _count_log_splits(state: State) -> Floats:
    """Return the log of the number of ways to divide the changes above and below each node with one child.

    The division was fitted to the node's cells, which inflates their evidence by that much.
    """
    above = state.count_changes()
    parent = state.parent[1:]
    below = np.bincount(parent, above[1:], len(above)) * (np.bincount(parent, minlength=len(above)) == 1)
    return gammaln(above + below + 1) - gammaln(above + 1) - gammaln(below + 1)


def _drop_ancestors(state: State, membership: Floats, size: Floats) -> Floats:
    """Remove from `membership` each ancestor whose cells fit the other nodes about as well, the smallest first."""
    is_singlet = state.label >= 0
    fraction = size / size.sum()
    min_evidence = _MIN_CLONE_EVIDENCE + _count_log_splits(state)
    ancestors = np.unique(state.parent[1:])
    ancestors = ancestors[(membership > 0.99).sum(axis=0)[ancestors] <= _MAX_TESTED_CELLS]
    for node in ancestors[np.argsort(size[ancestors], kind="stable")]:
        is_other = (np.arange(len(size)) != node) & (fraction > 0)
        rest = (membership @ is_other).clip(1e-12)
        new_fraction = is_other * ((is_singlet / rest) @ membership) / is_singlet.sum()  # one step of EM
        scale = new_fraction / fraction.clip(1e-300)
        ratio = (membership @ scale).clip(1e-300)
        if -np.log(ratio) @ is_singlet < min_evidence[node]:
            membership = membership * scale / ratio[:, None]
            fraction = new_fraction
    return membership
