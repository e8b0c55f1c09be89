"""Gaussian messages, as in Felsenstein's pruning algorithm for Brownian motion.

A message, float32 (2, n_features), holds the mean m and variance s that a subtree implies for its root.
A branch of length t adds t to s.
"""

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, f32, f64
from sctrees._numerics.fast_math import fast_log

_MAX_SCORING_STEPS = 20  # a safeguard: one or two steps are usual


@fastmath_kernel
def copy_message(message: Floats, out: Floats) -> None:
    """Copy `message` to `out`. Slice assignment would allocate."""
    for g in range(message.shape[1]):
        out[0, g] = message[0, g]
        out[1, g] = message[1, g]


@fastmath_kernel
def combine_messages(a: Floats, length_a: float, b: Floats, length_b: float, out: Floats) -> None:
    """Write the message of the parent of `a` and `b` to `out`.

    m = (m_a s_b + m_b s_a) / (s_a + s_b) and s = s_a s_b / (s_a + s_b), with the lengths added to s_a and s_b.
    """
    t_a = f32(length_a)
    t_b = f32(length_b)
    for g in range(a.shape[1]):
        s_a = a[1, g] + t_a
        s_b = b[1, g] + t_b
        precision = f32(1) / (s_a + s_b)
        out[0, g] = (a[0, g] * s_b + b[0, g] * s_a) * precision
        out[1, g] = s_a * s_b * precision


@fastmath_kernel
def compute_edge_log_likelihood(a: Floats, b: Floats, length: float) -> float:
    """Return -sum[log(S + t) + D / (S + t)] / 2, with S = s_a + s_b, D = (m_a - m_b)^2 and t = `length`."""
    t = f32(length)
    total = 0.0
    for g in range(a.shape[1]):
        s = a[1, g] + b[1, g] + t
        d = a[0, g] - b[0, g]
        total += fast_log(s) + d * d / s
    return -total / 2


@fastmath_kernel
def compute_damping_factor(p: float, zz: float, pp: float, pzz: float) -> float:
    """Return a factor of at least 1 for the Fisher information, from sums of precisions p and scaled residuals z.

    Undamped Fisher scoring oscillates if the precise features have the largest residuals.
    """
    return max(1.0, pzz * p / (pp * zz + 1e-300))


@fastmath_kernel
def optimize_length(a: Floats, b: Floats, length: float) -> tuple[float, float]:
    """Maximize `compute_edge_log_likelihood` by Fisher scoring from `length`.

    Return the new length and the approximate gain in log-likelihood.
    """
    gain = 0.0
    for _ in range(_MAX_SCORING_STEPS):
        t = f32(length)
        p_sum = zz_sum = pp_sum = pzz_sum = f32(0)
        for g in range(a.shape[1]):
            p = f32(1) / (a[1, g] + b[1, g] + t)
            z = (a[0, g] - b[0, g]) * p
            p_sum += p
            zz_sum += z * z
            pp_sum += p * p
            pzz_sum += p * (z * z)
        curvature = pp_sum * compute_damping_factor(f64(p_sum), f64(zz_sum), f64(pp_sum), f64(pzz_sum))
        step = max(-length, (zz_sum - p_sum) / curvature)
        length += step
        gain += step * step * curvature / 4
        if step * step * curvature < 2:  # the step is below one standard error
            break
    return length, gain
