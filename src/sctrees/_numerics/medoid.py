"""A representative of a group of points."""

import numpy as np

from sctrees._base.types import Floats, Ints


def find_central_point(rows: Ints, points: Floats) -> int:
    """Return the one of `rows` whose point is nearest to their median."""
    return int(rows[np.argmin(((points[rows] - np.median(points[rows], axis=0)) ** 2).sum(axis=1))])
