"""The public calls look alike, and describe themselves."""

import doctest
import inspect
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from contract.public_names import DOCUMENTED, PUBLIC, get_docstring

import sctrees as sct

COLUMN_PARAMETERS = {
    "batch_key",
    "branch",
    "color",
    "condition",
    "condition_key",
    "groupby",
    "pseudotime",
    "sample_key",
}
DEFAULTS = {"copy": False, "n_jobs": None, "client": None, "rng": 0, "ax": None, "show": None}


@pytest.mark.parametrize("path", PUBLIC)
def test_signature_and_docstring(path):
    module, name = path.split(".")
    function = getattr(getattr(sct, module), name)
    parameters = inspect.signature(function).parameters
    assert sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values()) <= 4
    if module in ("pp", "tl", "pl", "get"):
        assert next(iter(parameters)) in ("adata", "query")
    for key in DEFAULTS.keys() & parameters.keys():
        assert (parameters[key].default, parameters[key].kind) == (DEFAULTS[key], inspect.Parameter.KEYWORD_ONLY)
    assert ("show" in parameters) == (module == "pl" and name != "explore")
    doc = inspect.getdoc(function)
    assert [key for key in parameters if not re.search(rf"^(\w+, )*{key}(, \w+)*$", doc, re.MULTILINE)] == []
    assert not re.search(r"^\s*\{\w+\}$", doc, re.MULTILINE)


@pytest.mark.parametrize("path", DOCUMENTED)
def test_docstring_has_an_example_that_uses_the_name(path):
    _, heading, section = get_docstring(path).partition("\nExamples\n--------\n")
    assert heading
    examples = doctest.DocTestParser().get_examples(section)
    assert any(f"sct.{path}" in example.source for example in examples)


@pytest.mark.parametrize("path", PUBLIC)
def test_parameters_that_name_a_column_accept_a_series(path):
    module, name = path.split(".")
    function = getattr(getattr(sct, module), name)
    parameters = inspect.signature(function).parameters
    for parameter in COLUMN_PARAMETERS & parameters.keys() - ({"branch"} if name == "wishbone" else set()):
        adata = AnnData(np.ones((2, 1)))
        with pytest.raises(ValueError, match=f"index of the Series `{parameter}`"):
            function(adata, **{parameter: pd.Series([1, 2], ["other", "cells"])})


def test_no_public_name_loads_an_extra():
    names = ", ".join(f"sctrees.{path}" for path in PUBLIC)
    code = f"import sys, sctrees; {names}; print(sorted({{'tensorflow', 'gpflow', 'anywidget'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
