"""Metropolis-Hastings moves on the tree, with the histories and the error rates summed out.

Each move changes one clade: a birth adds a node, a death merges one into its parent, and a nearest-neighbor
interchange (NNI) moves a subtree across one edge. So only the histories with a change above that node are evaluated.
A birth picks one of n nodes and its reverse one of n edges, so these choices cancel.
"""

from math import lgamma
from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import NULL, Floats, Ints, i64
from sctrees._methods.bnpc.model import sample_categorical
from sctrees._methods.bnpc.tree.allocation import (
    Allocation,
    allocate_cells,
    count_moved_cells,
    fit_allocation,
    weigh_anchors,
)
from sctrees._methods.bnpc.tree.histories import (
    HETEROZYGOUS,
    HOMOZYGOUS,
    MIN_LOG_RATIO,
    REFERENCE,
    UNUSED,
    HistoryModel,
    Terms,
    Topology,
    sum_histories,
    update_order,
)
from sctrees._methods.bnpc.tree.observations import Observations, add_counts

_BIRTH, _DEATH, _INTERCHANGE = range(3)
_NNI_PROBABILITY = 0.1
_UNANCHORED_PROBABILITY = 0.1  # of a birth or death for a node without changes
_EVENT_ANCHOR_PROBABILITY = 0.12  # for each of a loss and a loss of heterozygosity
_EM_ITERATIONS = 3
_CENTERING_PROBABILITY = 0.4
_BIAS_PROBABILITY = 0.15  # for each of moving all the cells and none, which inserts an ancestor
_BIAS = 10.0  # log odds
_INVOLVEMENT_FLOOR = 0.1  # in sum over the variants


class Evidence(NamedTuple):
    """Each variant's log sum of the weights of histories."""

    current: Floats  # [variant]
    without: Floats  # of those with no change above one node
    proposed: Floats
    involvement: Floats  # the share of those with a change above that node, plus a floor


class MoveOptions(NamedTuple):
    """The prior on the nodes, and the proposals."""

    log_node_prior: float
    max_nodes: int
    birth_nodes: Ints  # [attempt]: the parent of a new node, or NULL for a random one, as detailed balance requires
    em_probability: float  # that other variants than the anchor guide the allocation


@fastmath_kernel
def _remove_histories(
    model: HistoryModel, topology: Topology, terms: Terms, evidence: Evidence, node: int, limit: float
) -> float:
    """Write `without` and `involvement` for `node`, and return the log of the factor that its histories contribute.

    Return early, with infinity, once that exceeds `limit`.
    """
    total = 0.0
    for j in range(len(evidence.current)):
        current = evidence.current[j]
        involved = sum_histories(model, topology, terms, j, node, i64(NULL), current)[0] - current
        share = np.exp(involved) if involved > MIN_LOG_RATIO else 0.0
        evidence.involvement[j] = share + _INVOLVEMENT_FLOOR / len(evidence.current)
        if share < 0.99:
            evidence.without[j] = current + np.log1p(-share) if share else current
        else:  # the difference would lose its precision
            evidence.without[j] = sum_histories(model, topology, terms, j, i64(NULL), node, -np.inf)[0]
        total += current - evidence.without[j]
        if total > limit:
            return np.inf
    return total


@fastmath_kernel
def _add_histories(model: HistoryModel, topology: Topology, terms: Terms, evidence: Evidence, node: int) -> float:
    """Write `proposed` and `involvement` from `without`, and return the log of the factor that `node` contributes."""
    total = 0.0
    for j in range(len(evidence.current)):
        without = evidence.without[j]
        involved = sum_histories(model, topology, terms, j, node, i64(NULL), without)[0] - without
        evidence.proposed[j] = without
        evidence.involvement[j] = _INVOLVEMENT_FLOOR / len(evidence.current)
        if involved > MIN_LOG_RATIO:
            ratio = np.exp(-abs(involved))
            evidence.proposed[j] += max(involved, 0.0) + np.log1p(ratio)
            evidence.involvement[j] += (1.0 if involved > 0 else ratio) / (1 + ratio)
            total += evidence.proposed[j] - without
    return total


@fastmath_kernel
def _copy_values(source: Floats, target: Floats) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@fastmath_kernel
def _sum_values(values: Floats) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


@fastmath_kernel
def _gather_members(group: Ints, upper: int, lower: int, excluded: int, members: Ints, moves: Ints) -> int:
    """Write the indices whose `group` is `upper` or `lower` to `members`, and which it is to `moves`; count them."""
    n_members = 0
    for index in range(len(group)):
        if (group[index] == upper or group[index] == lower) and index != excluded:
            members[n_members] = index
            moves[n_members] = group[index] == lower
            n_members += 1
    return n_members


@fastmath_kernel
def _assign_members(group: Ints, members: Ints, moves: Ints, node: int) -> None:
    for i in range(len(members)):
        if moves[i]:
            group[members[i]] = node


@fastmath_kernel
def _compute_log_birth_prior(
    allocation: Allocation, n_cells: int, n_all_cells: int, n_nodes: int, share: float
) -> float:
    """Return the log ratio of the priors after and before a birth, over the proposal density of the new `share`.

    `n_nodes` excludes the new node. The share is proposed from Beta(1, n_nodes) or Beta(1, n_nodes + n_variants).
    """
    n_moved = 0
    for i in range(n_cells):
        n_moved += allocation.cell_moves[i]
    n_variants = len(allocation.candidacy)
    log_cells = lgamma(n_moved + 1.0) + lgamma(n_cells - n_moved + 1.0) - lgamma(n_cells + 1.0)
    log_rest = n_variants * np.log1p(-share)
    proposal_over_prior = (1 + (1 + n_variants / n_nodes) * np.exp(log_rest)) / 2
    return log_cells + log_rest + np.log(n_nodes / (n_all_cells + n_nodes) / proposal_over_prior)


@fastmath_kernel
def _list_neighbors(parent: Ints, node: int, excluded: int, neighbors: Ints) -> int:
    n_neighbors = 0
    for slot in range(len(parent)):
        if slot != excluded and (parent[slot] == node or slot == parent[node]):
            neighbors[n_neighbors] = slot
            n_neighbors += 1
    return n_neighbors


@kernel
def propose_moves(
    data: Observations,
    label: Ints,
    model: HistoryModel,
    topology: Topology,
    terms: Terms,
    evidence: Evidence,
    allocation: Allocation,
    options: MoveOptions,
    rng: np.random.Generator,
) -> None:
    """Update `label`, `topology`, `model` and `evidence.current` in place. Each attempt needs one unused slot.

    The three moves share one body, so that each evaluation of the histories is compiled once.
    """
    parent = topology.parent
    counts = model.counts
    n_variants = len(data.default)
    uniform = np.empty(len(label) + len(parent))
    n_all_cells = 0
    for node in label:
        n_all_cells += node >= 0
    min_log_anchor_probability = np.log(_INVOLVEMENT_FLOOR / n_variants / (n_variants + _INVOLVEMENT_FLOOR))
    for birth_node in options.birth_nodes:
        n_nodes = topology.stop[0]
        draw = rng.random()
        move = _INTERCHANGE if draw < _NNI_PROBABILITY else _BIRTH if draw < (1 + _NNI_PROBABILITY) / 2 else _DEATH
        move = _BIRTH if birth_node >= 0 else move
        if n_nodes >= options.max_nodes if move == _BIRTH else n_nodes == 1:
            continue
        threshold = np.log(rng.random())
        first = 0 if move == _BIRTH else 1
        chosen = topology.order[first + int(rng.random() * (n_nodes - first))]
        if move == _BIRTH and birth_node >= 0 and parent[birth_node] != UNUSED:
            chosen = birth_node
        upper = chosen if move == _BIRTH else parent[chosen]
        node = chosen  # the node whose clade changes
        target = upper
        log_ratio = 0.0  # of the state with the new clade over the other
        if move == _BIRTH:
            while parent[node] != UNUSED:
                node = (node + 1) % len(parent)
            _copy_values(evidence.current, evidence.without)
        elif move == _INTERCHANGE:
            n_neighbors = _list_neighbors(parent, upper, chosen, allocation.children)
            if n_neighbors == 0:
                continue
            target = allocation.children[int(rng.random() * n_neighbors)]
            node = upper if target == parent[upper] else target
            log_ratio = np.log(n_neighbors / _list_neighbors(parent, target, chosen, allocation.children))

        anchor = i64(NULL)
        n_cells = n_children = i64(0)
        n_other_nodes = n_nodes - (move == _DEATH)
        share = 0.0
        if move != _INTERCHANGE:
            n_cells = _gather_members(label, upper, node, i64(NULL), allocation.cells, allocation.cell_moves)
            n_children = _gather_members(parent, upper, node, node, allocation.children, allocation.child_moves)
            other_shares = 0.0
            for slot in topology.order[:n_nodes]:
                other_shares += np.exp(model.log_share[slot]) * (slot != node)
            if move == _BIRTH:
                exponent = n_other_nodes + n_variants * (rng.random() < 0.5)
                model.log_share[node] = np.log(other_shares * np.expm1(-np.log1p(-rng.random()) / exponent))
            share = 1 / (1 + other_shares * np.exp(-model.log_share[node]))
            log_ratio += options.log_node_prior
        if move != _BIRTH:
            limit = np.inf
            if move == _DEATH:
                log_ratio += _compute_log_birth_prior(allocation, n_cells, n_all_cells, n_other_nodes, share)
                limit = -threshold - log_ratio - min_log_anchor_probability
            log_factor = _remove_histories(model, topology, terms, evidence, node, limit)
            if log_factor > limit:
                continue
            log_ratio += log_factor if move == _DEATH else -log_factor

        sign = 1 if node == target else -1
        if move == _INTERCHANGE:
            add_counts(counts[node], counts[chosen], sign)
            parent[chosen] = target
        else:
            draw = rng.random() / _EVENT_ANCHOR_PROBABILITY
            genotype = i64(HETEROZYGOUS if draw >= model.n_event_kinds else REFERENCE if draw < 1 else HOMOZYGOUS)
            if rng.random() > _UNANCHORED_PROBABILITY:
                total = weigh_anchors(counts, upper, n_children, genotype, allocation)
                if move == _BIRTH:
                    anchor = sample_categorical(allocation.anchor_weight, rng.random() * total)
                else:
                    involvement = _sum_values(evidence.involvement)
                    anchor = sample_categorical(evidence.involvement, rng.random() * involvement)
                    log_ratio += np.log(evidence.involvement[anchor] / involvement)
                log_ratio -= np.log(allocation.anchor_weight[anchor] / total)
            if move == _DEATH and threshold >= -log_ratio:  # the allocation can only lower the ratio of a death
                continue
            for i in range(n_cells):
                other = i + int(rng.random() * (n_cells - i))
                allocation.cells[i], allocation.cells[other] = allocation.cells[other], allocation.cells[i]
                allocation.cell_moves[i] = label[allocation.cells[i]] == node
            n_draws = n_cells + n_children if move == _BIRTH else 0
            for i in range(n_draws):
                uniform[i] = rng.random()
            n_iterations = _EM_ITERATIONS * (anchor >= 0 and rng.random() < options.em_probability)
            draw = rng.random() / _BIAS_PROBABILITY
            bias = 0.0 if n_iterations or draw > 2 else _BIAS if draw > 1 else -_BIAS
            fit_allocation(
                data, allocation, n_cells, anchor, genotype, n_iterations, bias, rng.random() < _CENTERING_PROBABILITY
            )
            log_ratio -= allocate_cells(counts, allocation, n_cells, n_children, genotype, uniform[:n_draws])
            if move == _BIRTH:
                log_ratio += _compute_log_birth_prior(allocation, n_cells, n_all_cells, n_other_nodes, share)
                count_moved_cells(data, allocation, n_cells, counts[node])
                for i in range(n_children):
                    if allocation.child_moves[i]:
                        add_counts(counts[node], counts[allocation.children[i]], i64(1))
                _assign_members(parent, allocation.children[:n_children], allocation.child_moves, node)
                parent[node] = upper

        if move == _DEATH:
            is_accepted = threshold < -log_ratio
        else:
            update_order(topology)
            log_ratio += _add_histories(model, topology, terms, evidence, node)
            if anchor >= 0:
                log_ratio += np.log(evidence.involvement[anchor] / _sum_values(evidence.involvement))
            is_accepted = threshold < log_ratio
        if is_accepted:
            _copy_values(evidence.without if move == _DEATH else evidence.proposed, evidence.current)
            _assign_members(label, allocation.cells[:n_cells], allocation.cell_moves, node if move == _BIRTH else upper)
        if move == _INTERCHANGE:
            if not is_accepted:
                add_counts(counts[node], counts[chosen], -sign)
                parent[chosen] = upper
        elif is_accepted == (move == _DEATH):
            _assign_members(parent, allocation.children[:n_children], allocation.child_moves, upper)
            parent[node] = UNUSED
        update_order(topology)
