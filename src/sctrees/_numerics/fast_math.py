"""Approximate float32 logarithms that vectorize, unlike those of libm."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, f32, i32


@intrinsic
def _reinterpret_bits(typing_context: Any, value: Any) -> Any:
    """Read a float32 as an int32, or the reverse."""
    other = numba.int32 if value == numba.float32 else numba.float32
    return other(value), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(other))


@fastmath_kernel
def fast_log(x: Any) -> Any:
    """Return log x in float32, by the atanh series of the mantissa."""
    bits = _reinterpret_bits(x)
    exponent = i32(i32(bits - i32(0x3F3504F3)) >> i32(23))
    mantissa = _reinterpret_bits(i32(bits - i32(exponent << i32(23))))
    z = (mantissa - f32(1)) / (mantissa + f32(1))
    zz = z * z
    return f32(exponent) * f32(0.69314718) + z * (f32(2) + zz * (f32(2 / 3) + zz * (f32(0.4) + zz * f32(0.2925))))


@fastmath_kernel
def compute_mean_log(values: Floats, weights: Floats) -> float:
    """Return the weighted mean of the logarithms of float32 `values`, each within 0.001, from their bits."""
    total = f32(0)
    unit = f32(2**-23)
    for i in range(len(values)):
        bits = f32(max(values[i], f32(1e-20))).view(np.int32)
        m = f32(i32(bits & 0x7FFFFF)) * unit
        total += weights[i] * (f32(i32(bits - (127 << 23))) * unit + m * (f32(1) - m) * (f32(0.4229) - f32(0.1562) * m))
    return total * np.log(2)


@fastmath_kernel
def fast_exp(x: Any) -> Any:
    """Return exp x in float32, for x clipped to [-60, 60], as a power of 2 times a Taylor polynomial."""
    scaled = min(max(x, f32(-60)), f32(60)) * f32(1.442695)
    exponent = np.floor(scaled + f32(0.5))
    z = (scaled - exponent) * f32(0.69314718)
    polynomial = f32(1) + z * (f32(1) + z * (f32(0.5) + z * (f32(1 / 6) + z * (f32(1 / 24) + z * f32(1 / 120)))))
    return polynomial * _reinterpret_bits(i32(i32(i32(exponent) + i32(127)) << i32(23)))
