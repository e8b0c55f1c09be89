"""Array aliases, which state the kind of dtype. Docstrings state the shapes, and the width where it matters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type Strings = NDArray[np.object_]
type Seed = int | np.random.Generator | None

NULL = -1
"""The index that stands for no node, row or group, such as the root's parent."""

# Casts for kernels, where a NumPy scalar and a Python number are the same thing.
f32: Any = np.float32
f64: Any = np.float64
i32: Any = np.int32
i64: Any = np.int64
