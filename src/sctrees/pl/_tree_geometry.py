"""The coordinates of the elements of a tree plot.

Every element first gets layout coordinates, in a dendrogram or an unrooted layout. `project` then maps those to plot
coordinates: by a polar projection, by a projection into the hyperbolic disk, or by the identity.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from sctrees._adata.inputs.validation import require_choice
from sctrees._adata.trees.plot_data import TreePlotData
from sctrees._base.errors import InputError
from sctrees._base.types import Bools, Floats, Ints
from sctrees._tree.layout import algorithms
from sctrees._tree.layout.collapse import limit_fan_angles

PANEL_ASPECT = 1.2  # width over height

_UNROOTED_LAYOUTS = {
    "equal_daylight": algorithms.compute_equal_daylight_layout,
    "equal_angle": algorithms.compute_equal_angle_layout,
    "hyperbolic": algorithms.compute_equal_daylight_layout,
}
_ROOTED_LAYOUTS = ("dendrogram", "circular")
_MIN_PIE_DISTANCE = 0.08  # as a fraction of the tree's depth; closer pies in one row would overlap
_STRIP_LABEL_GAP = 0.07  # the fraction of a circular layout that is reserved for the names of the strips
# Cells along a branch are jittered perpendicular to it, by at most this much, to reduce overplotting.
_ROOTED_JITTER = 0.2  # in rows
_UNROOTED_JITTER = 0.03  # as a fraction of the tree's depth
_CURVE_TOLERANCE = 2e-4  # the maximum error of a polyline, as a fraction of the plot's radius; below one pixel


@dataclass(frozen=True)
class TreeGeometry:
    """A tree in one layout."""

    data: TreePlotData
    layout: str
    position: Floats  # (n_nodes, 2), in layout coordinates
    project: Callable[[Floats], Floats] = np.asarray
    focus: Floats | None = None  # the center of the hyperbolic disk, in layout coordinates

    @classmethod
    def from_layout(cls, data: TreePlotData, layout: str, *, has_strips: bool, shorten: bool) -> Self:
        """Compute the layout. A hyperbolic layout has no projection until `apply_focus` is called."""
        require_choice(layout, "layout", [*_UNROOTED_LAYOUTS, *_ROOTED_LAYOUTS])
        if shorten and layout != "hyperbolic":
            data = data.shorten_branches(is_unrooted=layout in _UNROOTED_LAYOUTS)
        tree = data.tree
        if layout in _UNROOTED_LAYOUTS:
            if has_strips:
                raise InputError(f"`strips` needs `layout='dendrogram'` or `layout='circular'`, not {layout!r}.")
            position = limit_fan_angles(tree, _UNROOTED_LAYOUTS[layout](tree), data.collapsed)
            if layout == "equal_daylight":
                position = algorithms.rotate_to_fit(position, PANEL_ASPECT)
            return cls(data, layout, position)
        has_row = tree.is_leaf
        if data.cells_on == "groups":
            parents_of_short_branches = tree.parent[1:][tree.length[1:] < _MIN_PIE_DISTANCE * tree.depth.max()]
            has_row[parents_of_short_branches] = data.n_cells[parents_of_short_branches] > 0
        geometry = cls(data, layout, algorithms.compute_stepped_dendrogram_layout(tree, has_row))
        if layout == "dendrogram":
            return geometry
        n_rows = geometry.n_rows / (1 - _STRIP_LABEL_GAP * has_strips)
        return replace(geometry, project=partial(algorithms.project_to_circle, n_rows=n_rows))

    def apply_focus(self, focus: Floats, zoom: float) -> Self:
        """Return the geometry on the hyperbolic disk. At `zoom=1`, the median node lies at about 0.6 of its radius."""
        median_distance = np.median(np.hypot(*(self.position - focus).T)) or self.depth
        project = partial(algorithms.project_to_hyperbolic_disk, zoom=2 * zoom / median_distance, focus=focus)
        return replace(self, project=project, focus=focus)

    @property
    def is_rooted(self) -> bool:
        """Whether the layout coordinates are those of a dendrogram."""
        return self.layout in _ROOTED_LAYOUTS

    @property
    def n_rows(self) -> int:
        """The number of rows of a dendrogram."""
        return int(self.position[:, 1].max()) + 1

    @cached_property
    def depth(self) -> float:
        """The maximum distance from the root, or 1 if that is zero."""
        return float(self.data.tree.depth.max()) or 1.0

    @cached_property
    def branch_start(self) -> Floats:
        """The layout coordinates (n_nodes, 2) at which the branch above each node starts."""
        parent_position = self.position[np.maximum(self.data.tree.parent, 0)]
        return np.c_[parent_position[:, 0], self.position[:, 1]] if self.is_rooted else parent_position

    @cached_property
    def is_hidden(self) -> Bools:
        """Whether each node lies within a collapsed clade."""
        return np.isin(self.data.tree.parent, list(self.data.collapsed))

    def compute_cell_positions(self) -> Floats:
        """Compute the layout coordinates (n_obs, 2) of the cells, with NaN for those that are not on the tree."""
        nodes = self.data.cell_nodes
        offsets = self.data.cell_offsets
        points = np.where(nodes[:, None] < 0, np.nan, self.position[nodes])
        if offsets is None:
            return points
        length = self.data.tree.length[:, None]
        tangent = ((self.branch_start - self.position) / np.where(length > 0, length, 1))[nodes]
        jitter = np.random.default_rng(0).triangular(-1, 0, 1, (len(nodes), 1))
        if self.is_rooted:
            normal = np.array([0, _ROOTED_JITTER])
        else:
            normal = _UNROOTED_JITTER * self.depth * tangent[:, ::-1] * [1, -1]
        return points + offsets[:, None] * tangent + jitter * normal

    def compute_segments(self) -> tuple[Floats, Ints]:
        """Compute the line segments (n, 2, 2) in layout coordinates, and the node of each.

        The branches come first, followed by the vertical connectors of a dendrogram.
        """
        tree = self.data.tree
        nodes = np.flatnonzero(~self.is_hidden)[1:]
        branches = np.stack([self.branch_start[nodes], self.position[nodes]], axis=1)
        if not self.is_rooted:
            return branches, nodes
        last_child = np.zeros(tree.n_nodes, np.int64)
        np.maximum.at(last_child, tree.parent[nodes], nodes)
        parents = np.flatnonzero(last_child)
        connectors = np.stack([self.branch_start[parents + 1], self.branch_start[last_child[parents]]], axis=1)
        connectors[:, 0, 1] = np.minimum(connectors[:, 0, 1], self.position[parents, 1])
        return np.concatenate([branches, connectors]), np.r_[nodes, parents]

    def project_segments(self, segments: Floats) -> tuple[Floats, Ints]:
        """Project `segments` (n, 2, 2) to polylines in plot coordinates.

        Return their vertices, with a row of NaN after each polyline, and the offsets (n + 1,) at which they start.
        """
        endpoints = self.project(segments.reshape(-1, 2)).reshape(-1, 2, 2)
        midpoints = self.project((segments[:, 0] + segments[:, 1]) / 2)
        chord_error = np.hypot(*(midpoints - (endpoints[:, 0] + endpoints[:, 1]) / 2).T)
        tolerance = _CURVE_TOLERANCE * np.abs(endpoints).max(initial=1e-300)
        n_subdivisions = 1 + np.sqrt(chord_error / tolerance).astype(np.int64)
        offsets = np.r_[0, np.cumsum(n_subdivisions + 2)]
        segment = np.repeat(np.arange(len(segments)), n_subdivisions + 2)
        fraction = ((np.arange(offsets[-1]) - offsets[segment]) / n_subdivisions[segment])[:, None]
        fraction[offsets[1:] - 1] = np.nan
        return self.project(segments[segment, 0] * (1 - fraction) + segments[segment, 1] * fraction), offsets
