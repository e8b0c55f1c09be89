import os
import subprocess
import sys

SCRIPT = """
import sctrees as sct
adata = sct.datasets.counts_on_tree(200, 2500, rng=3)
sct.tl.bonsai(adata)
print(adata.uns["bonsai"]["newick"])
"""


def test_compilation_is_logged_cached_and_changes_no_result(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert "compiling" in first.stderr
    assert "compiling" not in second.stderr
    assert first.stdout.rstrip().endswith(";")
    assert first.stdout == second.stdout
