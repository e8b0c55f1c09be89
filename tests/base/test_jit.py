import sys
from types import SimpleNamespace

import numba
import pytest

from sctrees._base import jit


@pytest.mark.parametrize(
    "statement", ["from sctrees.callee import f", "from sctrees.package import callee", "import sctrees.callee"]
)
def test_cache_directory_changes_with_an_imported_module(statement, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    for module in ("sctrees.caller", "sctrees.callee", "sctrees.package.callee"):
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(__file__=tmp_path / f"{module.split('.')[-1]}.py"))
    (tmp_path / "caller.py").write_text(statement)

    def get_directory(callee_source):
        (tmp_path / "callee.py").write_text(callee_source)
        jit._read_module.cache_clear()
        return jit._get_cache_directory.__wrapped__("sctrees.caller")

    assert get_directory("x = 1") == get_directory("x = 1") != get_directory("x = 2")
