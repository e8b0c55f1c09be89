"""Benchmark utilities: data sets, timing, virtual environments for peer programs, and Markdown tables."""

import logging
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
sys.path.insert(0, str(SHARED))
logging.getLogger("sctrees").setLevel(logging.WARNING)

import yardstick  # noqa: E402, F401


def read_dataset(name):
    """Read the public data set `name` from the shared directory."""
    import anndata

    return anndata.read_h5ad(SHARED / "data" / f"{name}.h5ad")


def time_call(function, *args, **kwargs):
    """Return the result and the wall-clock seconds."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def get_peer_python(name, *requirements):
    """Return the interpreter of the peer's virtual environment, which is created on first use."""
    directory = Path(os.environ.get("SCTREES_PEERS", Path(__file__).parent)) / f".venv-{name}"
    if not (directory / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run([directory / "bin/python", "-m", "pip", "install", "-q", *requirements], check=True)
        (directory / "ready").touch()
    return directory / "bin/python"


def run_in_subprocess(function, *args, python=sys.executable):
    """Call a top-level function in a new process; return its result and that process's peak memory in GB.

    The function's module must import under `python`, so peers and sctrees are imported inside functions.
    """
    module = Path(function.__code__.co_filename).stem
    with tempfile.TemporaryDirectory() as directory:
        pickle_path = Path(directory) / "call"
        pickle_path.write_bytes(pickle.dumps((module, function.__name__, args)))
        subprocess.run([python, __file__, pickle_path], check=True)
        return pickle.loads(pickle_path.read_bytes())


def get_peak_memory():
    """Return this process's peak resident memory in GB."""
    status_path = Path("/proc/self/status")
    if status_path.exists():  # on Linux, getrusage would count the parent's peak too
        return int(status_path.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def print_header(*columns):
    """Print the header of a Markdown table."""
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


if __name__ == "__main__":
    pickle_path = Path(sys.argv[1])
    module, name, args = pickle.loads(pickle_path.read_bytes())
    result = getattr(__import__(module), name)(*args)
    pickle_path.write_bytes(pickle.dumps((result, get_peak_memory())))
