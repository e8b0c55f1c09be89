"""The numba policy: serial kernels that release the GIL, cached safely on disk.

Threads come from `sctrees._base.workers`, never from `prange`, whose sums change with the thread
count and whose OpenMP runtime does not survive a fork.
"""

import ast
import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from platformdirs import user_cache_path

from sctrees._base.log import logger


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function with strict floating-point arithmetic."""
    return _compile_kernel(function, fastmath=False, _nrt=True)


def fastmath_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a hot function that neither allocates nor returns arrays.

    Sums may be reordered, so loops vectorize, and array views cost no reference counting.
    NaN and infinity keep their meaning.
    """
    return _compile_kernel(function, fastmath={"reassoc", "contract", "nsz", "arcp"}, _nrt=False)


def _compile_kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    # Unless callees are inlined, a kernel loaded from the cache may bind to another copy of them, which rounds
    # differently: the first run would then give another tree than all later ones.
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, forceinline=True, **options)(function)
    if directory := _get_cache_directory(function.__module__):
        # numba reads this setting once, when caching is enabled.
        previous_directory = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(directory)
        try:
            compiled.enable_caching()
        finally:
            numba.config.CACHE_DIR = previous_directory
    return cast("F", compiled)


@cache
def _get_cache_directory(module: str) -> Path | None:
    """Return a writable directory named by a digest of `module` and of all that it imports from sctrees.

    numba's own check misses a change to a callee in another file.
    """
    digest = hashlib.sha256()
    modules = [module]
    for name in modules:
        source, imported = _read_module(name)
        digest.update(source)
        modules += sorted((imported & sys.modules.keys()) - set(modules))
    directory = Path(numba.config.CACHE_DIR or user_cache_path("sctrees")) / digest.hexdigest()[:16]
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return directory if os.access(directory, os.W_OK) else None


@cache
def _read_module(module: str) -> tuple[bytes, set[str]]:
    """Return the source of `module` and the names of the sctrees modules that it may import."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    imported = set()
    for statement in ast.parse(source).body:
        match statement:
            case ast.ImportFrom(module=str(package), names=aliases):
                imported |= {package, *(f"{package}.{alias.name}" for alias in aliases)}
            case ast.Import(names=aliases):
                imported |= {alias.name for alias in aliases}
    return source, {name for name in imported if name.startswith("sctrees.")}


class _CompilationListener(event.Listener):
    has_logged = False

    def on_start(self, start_event: event.Event) -> None:
        if not self.has_logged and start_event.data["dispatcher"].py_func.__module__.startswith("sctrees."):
            self.has_logged = True
            logger.info("compiling for this machine; each method does this once, on its first use")

    def on_end(self, end_event: event.Event) -> None:
        """Do nothing; numba requires this method."""


event.register("numba:compile", _CompilationListener())
