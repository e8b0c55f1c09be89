"""Find the parts of a tree whose abundance differs between conditions.

Counts of cells are compositional: if one type grows, the fractions of all others fall. So changed sets are selected
one at a time, and each is compared with the cells that are in none of them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.differential.candidates import Candidates, list_candidates
from sctrees._methods.differential.regression import estimate_dispersion, fit_log_odds
from sctrees._tree.tree import Tree

_MIN_POPULATIONS = 4  # with fewer, the dispersion is estimated from all candidates


@dataclass(frozen=True)
class ChangedClades:
    """Disjoint, connected sets of nodes, most significant first."""

    effect: Floats  # the natural log fold change, relative to the unchanged cells
    error: Floats
    p_value: Floats
    q_value: Floats
    membership: Ints  # (n_nodes,): the index of each node's set, or NULL
    dispersion: float  # the variance of log abundance between replicates


def find_changed_clades(
    tree: Tree, cell_nodes: Ints, sample: Ints, design: Floats, alpha: float
) -> ChangedClades | None:
    """Test the last column of `design` (n_samples, n_columns), given the node and the `sample` of each cell.

    `alpha` is the false discovery rate among the reported sets. Return None if no set has enough cells to be tested.
    """
    candidates = list_candidates(tree, np.bincount(cell_nodes, minlength=tree.n_nodes).astype(float))
    n_candidates, n_segments = candidates.ranges.shape
    if not n_candidates:
        return None
    counts = np.bincount(candidates.segment[cell_nodes] * len(design) + sample, minlength=n_segments * len(design))
    segment_counts = counts.reshape(n_segments, -1).astype(float)
    inside = candidates.sum_segments(segment_counts)
    total = segment_counts.sum(axis=0)
    # A mixture of types varies less than any one of them, so the dispersion follows the most distinct populations.
    is_typical = candidates.is_population | (candidates.is_population.sum() < _MIN_POPULATIONS)
    typical = inside[is_typical]
    dispersion = estimate_dispersion(typical, total - typical, design, candidates.weight[is_typical])
    multiplicity = candidates.estimate_multiplicity(segment_counts.sum(axis=1))
    selected = _select_candidates(candidates, inside, total, design, dispersion, alpha / multiplicity)

    # A set that was significant only through the growth of a later one returns to the reference.
    statistics: Floats = np.zeros((4, 0))
    while len(selected):
        unchanged = np.broadcast_to(total - inside[selected].sum(axis=0), inside[selected].shape)
        fit = fit_log_odds(inside[selected], unchanged, design, dispersion)
        adjusted = fit.p_value * multiplicity[selected]
        order = np.argsort(adjusted, kind="stable")
        selected = selected[order]
        q_value = np.minimum.accumulate((adjusted[order] / np.arange(1, len(order) + 1))[::-1])[::-1]
        if q_value[-1] <= alpha:
            statistics = np.stack([fit.effect[order], fit.error[order], fit.p_value[order], q_value])
            break
        selected = selected[:-1]

    membership = np.full(n_segments, NULL)
    for index, candidate in enumerate(selected):
        membership[candidates.get_segment_mask(candidate)] = index
    effect, error, p_value, q_value = statistics
    return ChangedClades(effect, error, p_value, q_value, membership[candidates.segment], dispersion)


def _select_candidates(
    candidates: Candidates, inside: Floats, total: Floats, design: Floats, dispersion: float, threshold: Floats
) -> Ints:
    """Select disjoint candidates by forward selection. The k-th must have a p-value below k times its `threshold`.

    The samples decide whether a candidate is significant. Among those, the cells decide the boundary: a part of a
    changed type has nearly the same p-value as the whole, but a lower binomial likelihood.
    """
    selected: list[int] = []
    n_cells = inside.sum(axis=1)
    remaining = np.arange(len(inside))
    while len(remaining := remaining[2 * n_cells[remaining] <= total.sum()]):
        max_p_value = (len(selected) + 1) * threshold[remaining]
        score = _score_binomial(inside[remaining], total, design)
        # Replicates only add variance, so a candidate that fails with independent cells needs no regression.
        is_significant = 2 * ndtr(-np.sqrt(score)) <= max_p_value
        if len(counts := inside[remaining[is_significant]]):
            p_value = fit_log_odds(counts, total - counts, design, dispersion).p_value
            is_significant[is_significant] = p_value <= max_p_value[is_significant]
        if not is_significant.any():
            break
        log_posterior = np.where(is_significant, score / 2 + np.log(candidates.weight[remaining]), -np.inf)
        selected.append(best := remaining[log_posterior.argmax()])
        total = total - inside[best]
        remaining = remaining[candidates.sum_segments(candidates.get_segment_mask(best) * 1.0)[remaining] == 0]
    return np.array(selected, np.int64)


def _score_binomial(counts: Floats, total: Floats, design: Floats) -> Floats:
    """Return the score statistic of the last column of `design`, as if the cells were independent."""
    root = np.sqrt(total)
    covariates, condition = design[:, :-1], design[:, -1]
    condition = condition - covariates @ np.linalg.lstsq(covariates * root[:, None], condition * root)[0]
    fraction = counts.sum(axis=1) / total.sum()
    return (counts @ condition) ** 2 / (fraction * (1 - fraction) * (total @ condition**2) + 1e-12)
