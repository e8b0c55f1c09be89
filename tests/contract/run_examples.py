"""Run the examples of the public docstrings, with all extras installed: `pytest tests/contract/run_examples.py`.

They repeat fits that other tests make, so pytest collects this file only when it is named.
"""

import doctest
from pathlib import Path

import numpy as np
import pytest
from contract.public_names import DOCUMENTED, get_docstring

import sctrees as sct


@pytest.mark.parametrize("path", DOCUMENTED)
def test_example_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"sct": sct, "np": np, "Path": Path}
    examples = doctest.DocTestParser().get_doctest(get_docstring(path), namespace, path, None, None)
    assert doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(examples).failed == 0
