"""Optimize the three branch lengths that result from grafting a subtree k onto the edge between a and b.

The arguments `a`, `b` and `k` are messages, float32 (2, n_features). Each `Triple` is in the order a, b, k.
"""

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, f32, f64
from sctrees._methods.bonsai.model.messages import compute_damping_factor
from sctrees._numerics.fast_math import fast_log

type Triple = tuple[float, float, float]

_RIDGE_FACTOR = 1.001  # on the diagonal of the Hessian, which keeps it invertible
_MAX_NEWTON_STEPS = 12  # halved steps included
_TOLERANCE = 0.03  # predicted gain in log-likelihood below which the lengths have converged


@fastmath_kernel
def _solve_newton_step(t: Triple, gradient: Triple, diagonal: Triple, off_diagonal: Triple) -> tuple[Triple, float]:
    """Maximize gradient.x - x.H.x / 2 subject to t + x >= 0; return t + x and the maximum.

    `off_diagonal` holds H_bk, H_ak and H_ab. This is an active-set method: a negative length is fixed at zero.
    """
    h_a = diagonal[0] * _RIDGE_FACTOR
    h_b = diagonal[1] * _RIDGE_FACTOR
    h_k = diagonal[2] * _RIDGE_FACTOR
    h_bk, h_ak, h_ab = off_diagonal
    # As three statements, these make LLVM reassociate the sums below differently, which changes seeded results.
    free_a, free_b, free_k = t[0] > 0 or gradient[0] > 0, t[1] > 0 or gradient[1] > 0, t[2] > 0 or gradient[2] > 0
    while True:
        a = 0.0 if free_a else -t[0]
        b = 0.0 if free_b else -t[1]
        k = 0.0 if free_k else -t[2]
        r_a = (gradient[0] - h_ab * b - h_ak * k) * free_a
        r_b = (gradient[1] - h_ab * a - h_bk * k) * free_b
        r_k = (gradient[2] - h_ak * a - h_bk * b) * free_k
        ab = h_ab * (free_a and free_b)
        ak = h_ak * (free_a and free_k)
        bk = h_bk * (free_b and free_k)
        # Invert by cofactors.
        c_ab = ak * bk - ab * h_k
        c_ak = ab * bk - ak * h_b
        c_bk = ab * ak - bk * h_a
        c_a = h_b * h_k - bk * bk
        inverse_determinant = 1 / (h_a * c_a + ab * c_ab + ak * c_ak)
        a += (c_a * r_a + c_ab * r_b + c_ak * r_k) * inverse_determinant
        b += (c_ab * r_a + (h_a * h_k - ak * ak) * r_b + c_bk * r_k) * inverse_determinant
        k += (c_ak * r_a + c_bk * r_b + (h_a * h_b - ab * ab) * r_k) * inverse_determinant
        if free_a and t[0] + a < 0:
            free_a = False
        elif free_b and t[1] + b < 0:
            free_b = False
        elif free_k and t[2] + k < 0:
            free_k = False
        else:
            break
    quadratic_form = h_a * a * a + h_b * b * b + h_k * k * k + 2 * (h_ab * a * b + h_ak * a * k + h_bk * b * k)
    lengths = (t[0] + a) * free_a, (t[1] + b) * free_b, (t[2] + k) * free_k
    return lengths, gradient[0] * a + gradient[1] * b + gradient[2] * k - quadratic_form / 2


@fastmath_kernel
def evaluate_graft(a: Floats, b: Floats, k: Floats, edge_length: float, t: Triple) -> tuple[float, Triple, float]:
    """Evaluate the star tree of a, b and k with lengths `t`, which replaces the edge between a and b.

    With variances A, B, K and E = AB + AK + BK, the log-likelihood of the star is
    -sum[log E + (K (m_a - m_b)^2 + B (m_a - m_k)^2 + A (m_b - m_k)^2) / E] / 2.
    Return its gain over the edge, the lengths after one Newton step, and the predicted gain of that step.
    """
    t_a = f32(t[0])
    t_b = f32(t[1])
    t_k = f32(t[2])
    t_edge = f32(edge_length)
    cost = q_a = q_b = q_k = zz_a = zz_b = zz_k = pzz_a = pzz_b = pzz_k = f32(0)
    qq_a = qq_b = qq_k = pp_a = pp_b = pp_k = f32(0)
    for g in range(a.shape[1]):
        s_a = a[1, g] + t_a
        s_b = b[1, g] + t_b
        s_k = k[1, g] + t_k
        d_ab = a[0, g] - b[0, g]
        d_ak = a[0, g] - k[0, g]
        d_bk = b[0, g] - k[0, g]
        e = s_a * s_b + s_k * (s_a + s_b)
        inverse_e = f32(1) / e
        edge_precision = f32(1) / (a[1, g] + b[1, g] + t_edge)
        u_a = s_a * inverse_e
        u_b = s_b * inverse_e
        u_k = s_k * inverse_e
        # z is the scaled residual across each branch, and p its precision.
        z_a = u_k * d_ab + u_b * d_ak
        z_b = u_a * d_bk - u_k * d_ab
        z_k = z_a + z_b
        cost += fast_log(e * edge_precision) + z_a * d_ak + z_b * d_bk - d_ab * d_ab * edge_precision
        p_a = u_b + u_k
        p_b = u_a + u_k
        p_k = u_a + u_b
        q_a += u_a
        q_b += u_b
        q_k += u_k
        qq_a += u_a * u_a
        qq_b += u_b * u_b
        qq_k += u_k * u_k
        pp_a += p_a * p_a
        pp_b += p_b * p_b
        pp_k += p_k * p_k
        zz_a += z_a * z_a
        zz_b += z_b * z_b
        zz_k += z_k * z_k
        pzz_a += p_a * (z_a * z_a)
        pzz_b += p_b * (z_b * z_b)
        pzz_k += p_k * (z_k * z_k)
    p_sum_a = f64(q_b + q_k)
    p_sum_b = f64(q_a + q_k)
    p_sum_k = f64(q_a + q_b)
    diagonal = (
        pp_a * compute_damping_factor(p_sum_a, f64(zz_a), f64(pp_a), f64(pzz_a)),
        pp_b * compute_damping_factor(p_sum_b, f64(zz_b), f64(pp_b), f64(pzz_b)),
        pp_k * compute_damping_factor(p_sum_k, f64(zz_k), f64(pp_k), f64(pzz_k)),
    )
    gradient = zz_a - p_sum_a, zz_b - p_sum_b, zz_k - p_sum_k
    next_lengths, predicted_gain = _solve_newton_step(t, gradient, diagonal, (f64(qq_a), f64(qq_b), f64(qq_k)))
    # The quadratic model overestimates the gain where the residuals exceed their variances.
    return -cost / 2, next_lengths, predicted_gain / (2 * max(1.0, zz_a / p_sum_a, zz_b / p_sum_b, zz_k / p_sum_k))


@fastmath_kernel
def optimize_graft(
    a: Floats, b: Floats, k: Floats, edge_length: float, lengths: Triple, threshold: float
) -> tuple[float, Triple, float]:
    """Optimize the three branch lengths, starting from `lengths`.

    Return the gain in log-likelihood, the lengths, and the predicted gain of further steps.
    Stop early if the sum of both gains is below `threshold`.
    """
    gain = -np.inf
    trial = lengths
    predicted_gain = 0.0
    for _ in range(_MAX_NEWTON_STEPS):
        trial_gain, next_trial, step_gain = evaluate_graft(a, b, k, edge_length, trial)
        if trial_gain > gain:
            gain = trial_gain
            lengths = trial
            trial = next_trial
            predicted_gain = max(step_gain, 0.0)
        else:
            trial = (lengths[0] + trial[0]) / 2, (lengths[1] + trial[1]) / 2, (lengths[2] + trial[2]) / 2
            predicted_gain = predicted_gain / 2
        if predicted_gain < _TOLERANCE or gain + predicted_gain < threshold:
            break
    return gain, lengths, predicted_gain
