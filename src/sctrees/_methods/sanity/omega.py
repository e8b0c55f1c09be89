"""The Wright omega function, w + log w = x, from a lookup table. It dominates Sanity's run time."""

import math

import numpy as np
from scipy.special import wrightomega

from sctrees._base.jit import fastmath_kernel

# Outside this range of x, the asymptotic expansions are as accurate as the table.
_MIN_X = -24.0
_MAX_X = 104.0
_NODES_PER_UNIT = 32  # enough for a cubic Taylor polynomial to reach a relative error of 1e-8

_w = wrightomega(np.arange(_MIN_X * _NODES_PER_UNIT, _MAX_X * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT)
_TAYLOR = np.c_[_w, _w / (1 + _w), _w / (1 + _w) ** 3 / 2, _w * (1 - 2 * _w) / (1 + _w) ** 5 / 6]


@fastmath_kernel
def wright_omega(x: float) -> float:
    """Return omega(x), with a relative error below 1e-8."""
    if _MIN_X < x < _MAX_X:
        i = np.uint64((x - _MIN_X) * _NODES_PER_UNIT + 0.5)
        h = x - (_MIN_X + i / _NODES_PER_UNIT)
        return _TAYLOR[i, 0] + h * (_TAYLOR[i, 1] + h * (_TAYLOR[i, 2] + h * _TAYLOR[i, 3]))
    if x < 0:
        return math.exp(x)
    log_x = math.log(x)
    return x - log_x + log_x / x * (1 + (log_x / 2 - 1 + (log_x * (log_x / 3 - 1.5) + 1) / x) / x)
