"""GPflow and TensorFlow, imported without their start-up messages."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sctrees._base.optional import import_optional


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """Redirect file descriptor 2, to which TensorFlow writes some messages before it reads its log level."""
    saved_descriptor = os.dup(2)
    try:
        with Path(os.devnull).open("w") as null_device, warnings.catch_warnings(action="ignore"):
            os.dup2(null_device.fileno(), 2)
            yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)


os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
with _suppress_stderr():
    gpflow = import_optional("gpflow", "bgp")
    tf = import_optional("tensorflow", "bgp")
    tfp = import_optional("tensorflow_probability", "bgp")
    tf.config.list_physical_devices()  # GPU discovery logs too
