import importlib.util
import os
import sys
from pathlib import Path

import anndata
import matplotlib
import pytest
from hypothesis import settings
from matplotlib import pyplot as plt

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"


def _skip_unless_strict(reason):
    """`.ci/run` sets SCTREES_TEST_ALL, so that nothing is skipped there unseen."""
    (pytest.fail if os.environ.get("SCTREES_TEST_ALL") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data_directory():
    if not (SHARED / "data").is_dir():
        _skip_unless_strict("needs the public data in ../shared/data")
    return SHARED / "data"


@pytest.fixture(scope="session")
def read_shared(data_directory):
    """`read_shared("pbmc3k")` reads a fresh copy of a public data set."""
    return lambda name: anndata.read_h5ad(data_directory / f"{name}.h5ad")


@pytest.fixture(scope="session")
def yardstick(data_directory):
    """Simulators and scorers that know nothing of sctrees."""
    spec = importlib.util.spec_from_file_location("yardstick", SHARED / "yardstick.py")
    module = sys.modules["yardstick"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for module in mark.args:
            if importlib.util.find_spec(module) is None:
                _skip_unless_strict(f"needs {module}")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
