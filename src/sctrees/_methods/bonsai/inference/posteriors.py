"""The posterior of a feature at every node, given the tree and all cells, by Gaussian belief propagation.

The upward pass computes each clade's message N(m, s). Conditional on its parent, a node below a branch of variance t
is then x = a x_parent + (1 - a) m + N(0, a t), with a = s / (s + t), and the downward pass gives every posterior.
Features are independent, so callers pass them in blocks.
"""

import threading
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import NULL, Bools, Floats, Ints, f32
from sctrees._methods.bonsai.inference.poisson_sites import PoissonCounts, update_sites
from sctrees._methods.bonsai.model.measurements import MIN_VARIANCE, MISSING_VARIANCE
from sctrees._numerics.fast_math import fast_log
from sctrees._tree.editing import prune_tree
from sctrees._tree.tree import Tree

_PAGEL_LAMBDAS = (1.0, 0.97, 0.9, 0.7, 0.4, 0.15, 0.0)  # the grid of fractions of variance that the tree may explain
_N_EP_ITERATIONS = 4  # further ones change the coverage of the error bars by less than 0.01
_ITERATIONS_PER_FIT = 3  # of the rates, which costs more than the rest of an iteration
_INTERNAL = -2  # the `row` of an internal node; NULL is that of a leaf without a measurement


class NodePosteriors(NamedTuple):
    """Arrays (n_nodes, n_features) in float32, in units of each feature's standard deviation."""

    mean: Floats
    variance: Floats
    slope: Floats  # a: the coefficient of the parent in the node's conditional mean; 0 at the root
    conditional_variance: Floats  # a t: the node's variance given its parent

    def compute_changes(self, parent: Ints) -> tuple[Floats, Floats]:
        """Return the mean and variance of x - x_parent; NaN at the root."""
        mean = self.mean - self.mean[parent]
        variance = self.conditional_variance + (1 - self.slope) ** 2 * self.variance[parent]
        mean[0] = variance[0] = np.nan
        return mean, variance


class _Branches(NamedTuple):
    """Arrays (n_nodes,) in preorder."""

    parent: Ints
    length: Floats  # float32
    row: Ints  # in the measurements; or NULL, or _INTERNAL
    is_last_child: Bools


class _Likelihoods(NamedTuple):
    moments: Floats  # float32 (2, n_cells, n_features)
    scale: Floats  # float32 (2, n_features): converts `moments` to units of each feature's standard deviation


class BrownianModel:
    """Brownian motion along `tree`. `row` is each node's row in the measurements, or NULL."""

    def __init__(self, tree: Tree, row: Ints) -> None:
        subtree_stop = np.arange(tree.n_nodes) + tree.size
        self._leaf_variance = compute_leaf_variance(tree)
        self._branches = _Branches(
            tree.parent.copy(),
            (tree.length.clip(0) / (self._leaf_variance or 1)).astype(np.float32),
            np.where(tree.is_leaf, row, _INTERNAL),
            subtree_stop == subtree_stop[tree.parent],
        )
        self._thread_local = threading.local()

    def compute_posteriors(
        self, moments: Floats, variance: Floats, diffusion: Floats | None, counts: PoissonCounts | None = None
    ) -> NodePosteriors:
        """Return the posteriors for the likelihoods `moments` (2, n_cells, n_features) of features with `variance`.

        Along a branch of length t, a feature changes with variance t * diffusion. If `diffusion` is None, each
        feature's variance is divided between the tree and independent noise at the leaves by maximum likelihood
        (Pagel's lambda), so that the units of the branch lengths do not matter.

        With `counts`, the float32 `moments` are only a start, and expectation propagation refits them in place.

        The thread's next call overwrites the result: page faults on new memory would cost as much as the passes.
        """
        likelihoods = _Likelihoods(
            np.require(moments, np.float32, ["C", "W"]), np.array([variance**-0.5, 1 / variance], np.float32)
        )
        shape = 4, len(self._branches.parent), len(variance)
        if not hasattr(self._thread_local, "workspace") or self._thread_local.workspace.shape != shape:
            self._thread_local.workspace = np.empty(shape, np.float32)
        nodes = NodePosteriors(*self._thread_local.workspace)
        if diffusion is not None:
            rate = np.minimum(diffusion * self._leaf_variance / variance, MISSING_VARIANCE)
            rates = np.array([rate, np.zeros(len(variance))], np.float32)
        for iteration in range(1 if counts is None else 1 + _N_EP_ITERATIONS):
            if iteration and counts is not None:
                prior_sd = np.sqrt(variance, dtype=np.float32)
                update_sites(self._branches.row, nodes.mean, nodes.variance, prior_sd, counts, likelihoods.moments)
            if diffusion is None and iteration % _ITERATIONS_PER_FIT == 0:
                rates = self._fit_rates(likelihoods, nodes)
            _run_upward_pass(self._branches, likelihoods, rates, nodes, np.zeros(0))
            _run_downward_pass(self._branches, rates, nodes)
        return nodes

    def _fit_rates(self, likelihoods: _Likelihoods, workspace: NodePosteriors) -> Floats:
        """Return float32 (2, n_features): each feature's variance per unit length, and its extra variance at a leaf."""
        lambdas = np.array(_PAGEL_LAMBDAS if self._leaf_variance > 0 else [0.0])
        candidates = np.array([lambdas, 1 - lambdas], np.float32)
        n_features = likelihoods.scale.shape[1]
        deviance = np.zeros((len(lambdas), n_features))
        for i in range(len(lambdas)):
            rates = candidates[:, [i]].repeat(n_features, axis=1)
            _run_upward_pass(self._branches, likelihoods, rates, workspace, deviance[i])
        return np.ascontiguousarray(candidates[:, deviance.argmin(axis=0)])


class BatchedModel:
    """A `BrownianModel` in which a leaf is informed only by leaves of its own `batch` (n_cells,).

    Batch alignment makes relatives of cells whose expression differs, so they would average away what distinguishes
    the batches. Internal nodes are informed by all leaves.
    """

    def __init__(self, tree: Tree, row: Ints, batch: Ints) -> None:
        self._pooled = BrownianModel(tree, row)
        node_batch = np.r_[batch, NULL][row]
        indexed = replace(tree, origin=np.arange(tree.n_nodes))
        codes = np.unique(node_batch[node_batch != NULL])
        subtrees = [prune_tree(indexed, node_batch == code) for code in codes] if len(codes) > 1 else []
        self._batches = [(subtree, BrownianModel(subtree, row[subtree.origin])) for subtree in subtrees]

    def compute_posteriors(
        self, moments: Floats, variance: Floats, diffusion: Floats | None, counts: PoissonCounts | None = None
    ) -> NodePosteriors:
        """Return the posteriors, as :meth:`BrownianModel.compute_posteriors` does."""
        nodes = self._pooled.compute_posteriors(moments, variance, diffusion, counts)
        for subtree, model in self._batches:
            within = model.compute_posteriors(moments, variance, diffusion, counts)
            leaves = subtree.origin[subtree.leaves]
            nodes.mean[leaves] = within.mean[subtree.leaves]
            nodes.variance[leaves] = nodes.conditional_variance[leaves] = within.variance[subtree.leaves]
            nodes.slope[leaves] = 0
        return nodes


def compute_leaf_variance(tree: Tree) -> float:
    """Return half the mean distance between two leaves: their variance under unit diffusion."""
    n_below = tree.n_leaves
    n = len(tree.leaves)
    return float(np.sum(tree.length.clip(0) * n_below * (n - n_below)) / max(n * (n - 1), 1))


@fastmath_kernel
def _run_upward_pass(
    tree: _Branches, likelihoods: _Likelihoods, rates: Floats, nodes: NodePosteriors, deviance: Floats
) -> None:
    """Write each clade's message to `nodes.mean` and `nodes.variance`. `rates` is as in `_fit_rates`.

    Add -2 log L to `deviance`, float64 (n_features,), unless it is empty.
    """
    mean = nodes.mean
    variance = nodes.variance
    n_features = rates.shape[1]
    for node in range(len(tree.parent) - 1, -1, -1):
        row = tree.row[node]
        parent = tree.parent[node]
        length = tree.length[node]
        is_leaf = f32(row > _INTERNAL)
        if row >= 0:
            for g in range(n_features):
                mean[node, g] = likelihoods.moments[0, row, g] * likelihoods.scale[0, g]
            for g in range(n_features):
                noise = likelihoods.moments[1, row, g] * likelihoods.scale[1, g]
                noise = noise if noise < f32(MISSING_VARIANCE) else f32(MISSING_VARIANCE)
                variance[node, g] = noise if noise > f32(MIN_VARIANCE) else f32(MIN_VARIANCE)
        elif row == NULL:
            for g in range(n_features):
                mean[node, g] = 0
                variance[node, g] = MISSING_VARIANCE
        if node == 0:
            break
        m = mean[node]
        s = variance[node]
        m_parent = mean[parent]
        s_parent = variance[parent]
        if tree.is_last_child[node]:
            for g in range(n_features):
                s_branch = s[g] + length * rates[0, g] + is_leaf * rates[1, g]
                m_parent[g] = m[g]
                s_parent[g] = s_branch
            continue
        for g in range(len(deviance)):
            s_contrast = s_parent[g] + s[g] + length * rates[0, g] + is_leaf * rates[1, g]
            deviance[g] += fast_log(s_contrast) + (m[g] - m_parent[g]) ** 2 / s_contrast
        for g in range(n_features):
            s_branch = s[g] + length * rates[0, g] + is_leaf * rates[1, g]
            precision = f32(1) / (s_branch + s_parent[g])
            m_parent[g] = (m_parent[g] * s_branch + m[g] * s_parent[g]) * precision
            s_parent[g] = s_branch * (s_parent[g] * precision)


@fastmath_kernel
def _run_downward_pass(tree: _Branches, rates: Floats, nodes: NodePosteriors) -> None:
    """Convert the messages of the upward pass in `nodes` to posteriors, in place."""
    mean, variance, slope, conditional_variance = nodes
    for g in range(rates.shape[1]):
        slope[0, g] = 0
        conditional_variance[0, g] = variance[0, g]
    for node in range(1, len(tree.parent)):
        parent = tree.parent[node]
        length = tree.length[node]
        is_leaf = f32(tree.row[node] > _INTERNAL)
        m = mean[node]
        s = variance[node]
        a = slope[node]
        c = conditional_variance[node]
        m_parent = mean[parent]
        s_parent = variance[parent]
        for g in range(rates.shape[1]):
            t = length * rates[0, g] + is_leaf * rates[1, g]
            a[g] = s[g] / (s[g] + t)
            c[g] = a[g] * t
        for g in range(rates.shape[1]):
            m[g] += a[g] * (m_parent[g] - m[g])
            s[g] = c[g] + a[g] * a[g] * s_parent[g]
