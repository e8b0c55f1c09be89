"""Apply SPR moves sequentially, each reevaluated on the current tree.

Only the messages that point toward one edge, the virtual root, are kept current. `toward_root`, int64 (n_leaves,),
holds that half-edge for each internal node. Moving the virtual root recomputes only the messages along its path.
"""

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Bools, Ints, i64
from sctrees._methods.bonsai.model.grafting import optimize_graft
from sctrees._methods.bonsai.model.half_edge_tree import (
    HalfEdgeTree,
    evaluate_pruning,
    get_node,
    insert_node,
    is_leaf,
    link_half_edges,
    update_message,
)
from sctrees._methods.bonsai.search.spr_search import Moves


@fastmath_kernel
def _move_virtual_root(tree: HalfEdgeTree, toward_root: Ints, path: Ints, target: int) -> None:
    """Move the virtual root to the edge of `target`, in place. `path` (n_leaves,) is a workspace."""
    for start in (target, tree.twin[target]):
        half_edge = start
        path_length = 0
        while not is_leaf(half_edge) and toward_root[get_node(half_edge)] != half_edge:
            path[path_length] = half_edge
            path_length += 1
            half_edge = tree.twin[toward_root[get_node(half_edge)]]
        for i in range(path_length - 1, -1, -1):
            update_message(tree, path[i])
            toward_root[get_node(path[i])] = path[i]


@fastmath_kernel
def _is_valid_target(tree: HalfEdgeTree, toward_root: Ints, half_edge: int, target: int) -> bool:
    """Return whether the edge of `target` is neither incident to the node of `half_edge` nor in its subtree.

    The virtual root must be at `half_edge`.
    """
    node = get_node(half_edge)
    ancestor = tree.twin[target]
    if not is_leaf(ancestor) and get_node(ancestor) == node:
        return False
    ancestor = tree.twin[target if is_leaf(target) else toward_root[get_node(target)]]
    while get_node(ancestor) != node:
        ancestor = tree.twin[toward_root[get_node(ancestor)]]
    return ancestor != half_edge


@fastmath_kernel
def apply_spr_moves(tree: HalfEdgeTree, toward_root: Ints, path: Ints, moves: Moves, is_affected: Bools) -> float:
    """Apply each move whose gain still exceeds its `min_gain`, in place; return the total gain.

    Set `is_affected` (n_half_edges,) next to each move. The virtual root starts and ends at leaf 0.
    """
    total_gain = 0.0
    for i in range(len(moves.half_edge)):
        half_edge = moves.half_edge[i]
        target = moves.target_edge[i]
        is_affected[half_edge] = True
        _move_virtual_root(tree, toward_root, path, half_edge)
        if not _is_valid_target(tree, toward_root, half_edge, target):
            continue
        subtree = tree.message[tree.twin[half_edge]]
        a, b, merged_length, (current_gain, lengths, _) = evaluate_pruning(tree, half_edge)
        link_half_edges(tree, a, b, merged_length)
        _move_virtual_root(tree, toward_root, path, target)
        target_twin = tree.twin[target]
        initial_lengths = moves.lengths[i, 0], moves.lengths[i, 1], moves.lengths[i, 2]
        threshold = current_gain + moves.min_gain[i]
        gain, target_lengths, _ = optimize_graft(
            tree.message[target], tree.message[target_twin], subtree, tree.length[target], initial_lengths, threshold
        )
        if gain > threshold:
            total_gain += gain - current_gain
            is_affected[a] = is_affected[b] = True
            a = target
            b = target_twin
            lengths = target_lengths
        else:
            _move_virtual_root(tree, toward_root, path, a)
        insert_node(tree, half_edge, a, b, lengths)
        update_message(tree, half_edge)
    _move_virtual_root(tree, toward_root, path, i64(0))
    return total_gain
