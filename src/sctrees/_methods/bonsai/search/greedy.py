"""The initialization of de Groot et al.: star decomposition, which repeatedly merges the best pair of subtrees."""

import heapq

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.bonsai.model.grafting import Triple, evaluate_graft, optimize_graft
from sctrees._methods.bonsai.model.measurements import MIN_VARIANCE, MISSING_VARIANCE
from sctrees._methods.bonsai.model.messages import combine_messages, optimize_length
from sctrees._tree.tree import Tree

_MIN_GAIN = 1e-3  # log-likelihood; a smaller gain is rounding error
_MIN_GAIN_RATIO = 0.95  # a rescored pair is merged if it has this fraction of the next gain, which saves requeuing
_N_LENGTH_SWEEPS = 3  # over the branches of the initial star


def merge_greedily(leaves: Floats, neighbors: Ints) -> Tree:
    """Merge pairs until none increases the likelihood. The remaining subtrees are children of the root.

    Only subtrees that contain `neighbors` (n_leaves, k) of each other are tried. Pairs are rescored lazily.
    """
    n = len(leaves)
    star = _StarTree(leaves)
    parent = [NULL] * n
    slot_of_node = list(range(n))
    node_of_slot = list(range(n))
    adjacency = [set(row) for row in neighbors.tolist()]
    for i, row in enumerate(neighbors.tolist()):
        for j in row:
            adjacency[j].add(i)
    heap = [(-star.score_pair(i, j)[0], i, j) for i in range(n) for j in adjacency[i] if i < j]
    heapq.heapify(heap)
    while heap and len(parent) < 2 * n - 3:
        _, a, b = heapq.heappop(heap)
        if parent[a] != NULL or parent[b] != NULL:
            continue
        i = slot_of_node[a]
        j = slot_of_node[b]
        gain, lengths = star.score_pair(i, j)
        if gain < _MIN_GAIN:
            continue
        if heap and gain < -_MIN_GAIN_RATIO * heap[0][0]:
            heapq.heappush(heap, (-gain, a, b))
            continue
        star.merge_pair(i, j, lengths)
        parent[a] = parent[b] = node_of_slot[i] = len(parent)
        parent.append(NULL)
        slot_of_node.append(i)
        adjacency[i] = (adjacency[i] | adjacency[j]) - {i, j}
        for other in adjacency[i]:
            adjacency[other] = adjacency[other] - {j} | {i}
            heapq.heappush(heap, (-star.score_pair(i, other)[0], node_of_slot[i], node_of_slot[other]))
    with_root = np.r_[np.where(np.array(parent) == NULL, len(parent), parent), NULL]
    return Tree.from_parents(with_root, np.zeros(len(with_root)), row=np.r_[:n, np.full(len(with_root) - n, NULL)])


class _StarTree:
    """Subtrees, each in a slot, on one root. The root is stored as `sums` of p m and of p, for precisions p."""

    def __init__(self, leaves: Floats) -> None:
        self.message = leaves.copy()
        self.length = np.ones(len(leaves))
        self.sums = np.zeros(leaves.shape[1:])
        self.root_message = np.empty(leaves.shape[1:], np.float32)
        for i in range(len(leaves)):
            self._update_sums(i, 1.0)
        for _ in range(_N_LENGTH_SWEEPS):
            for i in range(len(leaves)):
                self._update_sums(i, -1.0)
                _compute_root_message(self.sums, self.root_message)
                self.length[i] = optimize_length(self.message[i], self.root_message, self.length[i])[0]
                self._update_sums(i, 1.0)

    def score_pair(self, i: int, j: int) -> tuple[float, Triple]:
        """Return the gain from a common parent of slots i and j, and its branch lengths to i, the root and j."""
        return _score_pair(
            self.sums, self.root_message, self.message[i], self.message[j], self.length[i], self.length[j]
        )

    def merge_pair(self, i: int, j: int, lengths: Triple) -> None:
        """Replace slots i and j by their parent, which takes slot i."""
        self._update_sums(i, -1.0)
        self._update_sums(j, -1.0)
        combine_messages(self.message[i].copy(), lengths[0], self.message[j], lengths[2], self.message[i])
        self.length[i] = lengths[1]
        self._update_sums(i, 1.0)

    def _update_sums(self, i: int, sign: float) -> None:
        _accumulate_message(self.sums, self.message[i], self.length[i], sign)


@fastmath_kernel
def _accumulate_message(sums: Floats, message: Floats, length: float, sign: float) -> None:
    """Add a child to `sums`, float64 (2, n_features), in place, or remove it if `sign` is -1."""
    for g in range(sums.shape[1]):
        precision = sign / (message[1, g] + length + MIN_VARIANCE)
        sums[0, g] += precision * message[0, g]
        sums[1, g] += precision


@fastmath_kernel
def _compute_root_message(sums: Floats, out: Floats) -> None:
    """Write the message that corresponds to `sums` to `out`, float32 (2, n_features)."""
    for g in range(sums.shape[1]):
        out[1, g] = 1 / max(sums[1, g], 1 / MISSING_VARIANCE)
        out[0, g] = sums[0, g] * out[1, g]


@fastmath_kernel
def _score_pair(
    sums: Floats, root_message: Floats, a: Floats, b: Floats, length_a: float, length_b: float
) -> tuple[float, Triple]:
    """Implement `_StarTree.score_pair`. `sums` is restored up to rounding; `root_message` is overwritten."""
    _accumulate_message(sums, a, length_a, -1.0)
    _accumulate_message(sums, b, length_b, -1.0)
    _compute_root_message(sums, root_message)
    _accumulate_message(sums, a, length_a, 1.0)
    _accumulate_message(sums, b, length_b, 1.0)
    current_gain = evaluate_graft(a, root_message, b, length_a, (length_a, 0.0, length_b))[0]
    best_gain, lengths, _ = optimize_graft(a, root_message, b, length_a, (length_a, 0.0, length_b), -np.inf)
    return best_gain - current_gain, lengths
