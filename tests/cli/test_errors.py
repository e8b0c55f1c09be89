"""Help, messages, exit statuses, and the protection of existing files."""

import inspect
import logging
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock, create_autospec

import numpy as np
import pytest

import sctrees as sct
from sctrees._base import errors
from sctrees._base.errors import RawIntensitiesError
from sctrees.cli import _main, main

COMMANDS = {"sanity": sct.pp.sanity} | {
    name: getattr(sct.tl, name) for name in ["bonsai", "wishbone", "sts", "bgp", "bnpc"]
}


@pytest.fixture(autouse=True)
def _input_file(run_cli):
    adata = sct.datasets.counts_on_tree(20, 50)
    adata.obs["kind"] = list("ab") * 10
    adata.write_h5ad("in.h5ad")


def snapshot_files():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_help_loads_no_numerical_library():
    code = (
        f"import sys; from sctrees.cli import main; [main([name, '--help']) for name in {list(COMMANDS)}]; "
        "sys.exit(', '.join({'numpy', 'numba', 'pandas', 'anndata', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr, process.stdout.count("Usage: sctrees")) == (0, "", len(COMMANDS))


def test_version_and_the_list_of_commands(capsys):
    assert (main(["--version"]), capsys.readouterr().out) == (0, f"sctrees {sct.__version__}\n")
    assert main([]) == 0
    assert set(COMMANDS) < set(capsys.readouterr().out.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_defaults_match_the_python_api(name):
    command_parameters, api_parameters = (
        inspect.signature(function).parameters for function in (getattr(_main, f"run_{name}"), COMMANDS[name])
    )
    differing = {
        key
        for key in command_parameters.keys() & api_parameters.keys()
        if command_parameters[key].default != api_parameters[key].default
    }
    # None stands for `branch="auto"` and for `label_key=True`, and the command requires a root.
    assert differing == {"wishbone": {"branch"}, "sts": {"label_key", "root"}}.get(name, set())


@pytest.mark.parametrize(
    ("command_line", "status", "expected_text"),
    [
        ("bonsay in.h5ad", 2, "bonsay"),
        ("bonsai in.h5ad", 2, "--out"),
        ("bonsai absent.h5ad -o out", 1, "absent.h5ad"),
        ("bonsai in.h5ad -o out --n-clusters many", 2, "--n-clusters"),
        ("bonsai truncated.h5ad -o deep/out", 1, "truncated.h5ad"),
        ("bonsai in.h5ad -o in.h5ad", 1, "`--out` must be a directory"),
        ("bonsai in.h5ad -o in.h5ad/out", 1, "Cannot write to in.h5ad/out"),
        ("bonsai in.h5ad -o out --n-clusters 21", 1, "`--n-clusters 21` exceeds the 20 cells"),
        ("bonsai in.h5ad -o out --color absent", 1, "`--color` names 'absent'"),
        ("bonsai in.h5ad -o out --genes absent", 1, "`--genes` names 'absent'"),
        ("bonsai in.h5ad -o out --root kind=c", 1, "holds 'a', 'b'"),
        ("bonsai in.h5ad -o out --cellstates --batch-key kind", 1, "cannot be combined with `--batch-key`"),
        ("sanity in.h5ad -o out --batch-key lane", 1, "`--batch-key 'lane'` is not in"),
        ("sanity in.h5ad -o out --annotations others.csv", 1, "others.csv"),
        ("wishbone in.h5ad -o out --root kind=a --components 1-3", 1, "such as 1,2,3"),
        ("wishbone in.h5ad -o out --root kind=a --arm helper", 1, "NAME=FEATURE"),
        ("sanity in.h5ad -o out --mask-var highly_variable", 1, "nor a column of var"),
        ("sanity unlabeled.csv -o out", 1, "`--transpose` if the rows are, or `--no-transpose` if"),
        ("bgp in.h5ad -o out", 1, "`--pseudotime` and `--branch`"),
    ],
)
def test_invalid_input_fails_early_with_one_line_and_no_files(
    run_cli, monkeypatch, command_line, status, expected_text
):
    Path("truncated.h5ad").write_bytes(Path("in.h5ad").read_bytes()[:3000])
    Path("others.csv").write_text("cell,lane\nunknown,1\n")
    Path("unlabeled.csv").write_text("1,2,3\n4,5,6\n")
    monkeypatch.setattr(
        sct.tl, "bonsai", create_autospec(sct.tl.bonsai, side_effect=AssertionError("the analysis started"))
    )
    before = snapshot_files()
    actual_status, (message,) = run_cli(command_line)  # pytest captures the log
    assert (actual_status, message.startswith("sctrees: error: "), snapshot_files()) == (status, True, before)
    assert expected_text in message


@pytest.mark.parametrize(
    "error_type",
    [
        errors.InputError,
        errors.InputTypeError,
        errors.NotFoundError,
        errors.InsufficientMemoryError,
        errors.MissingExtraError,
        PermissionError,
    ],
)
def test_user_error_is_one_line(run_cli, monkeypatch, error_type):
    monkeypatch.setattr(sct.pp, "sanity", Mock(side_effect=error_type("unspecified")))
    assert run_cli("sanity in.h5ad -o out") == (1, ["sctrees: error: unspecified"])


@pytest.mark.parametrize("error_type", [ValueError, KeyError, TypeError, ImportError])
@pytest.mark.parametrize("target", ["sctrees.io._dispatch.apply_transpose", "sctrees.pp.sanity"])
def test_programming_error_propagates_and_leaves_no_files(run_cli, monkeypatch, target, error_type):
    error = error_type("This resembles advice about `layer`.")
    monkeypatch.setattr(target, Mock(side_effect=error))
    before = snapshot_files()
    with pytest.raises(error_type) as raised:
        run_cli("sanity in.h5ad -o out")
    assert raised.value is error
    assert snapshot_files() == before


def test_programming_error_in_an_optional_step_propagates(run_cli, monkeypatch):
    monkeypatch.setattr(sct.get, "posteriors", Mock(side_effect=ValueError("shape mismatch")))
    with pytest.raises(ValueError, match="shape mismatch"):
        run_cli("bonsai in.h5ad -o out --posteriors --n-clusters 1")


@pytest.mark.parametrize("command", ["wishbone", "sts", "bonsai"])
@pytest.mark.parametrize(
    ("error", "has_hint"),
    [(RawIntensitiesError("Reworded."), True), (errors.InputError("These look like raw intensities."), False)],
)
def test_hints_are_selected_by_class_not_by_message(run_cli, monkeypatch, command, error, has_hint):
    monkeypatch.setattr(sct.tl, command, Mock(side_effect=error))
    line = run_cli(f"{command} in.h5ad -o out --root kind=a")[1][-1]
    assert line.startswith(f"sctrees: error: {error}")
    assert ("`--cofactor`" in line) == has_hint


def test_existing_results_require_overwrite(run_cli):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("existing")
    Path("out/sanity_genes.csv").write_text("existing")
    before = snapshot_files()
    status, (message,) = run_cli("sanity in.h5ad -o out")
    assert (status, snapshot_files()) == (1, before)
    assert "`--overwrite`" in message
    assert run_cli("sanity in.h5ad -o out --overwrite")[0] == 0
    assert Path("out/notes.txt").read_text() == "existing" != Path("out/sanity_genes.csv").read_text("utf-8")


def test_the_input_is_never_replaced(run_cli):
    Path("in.h5ad").rename("sanity.h5ad")
    before = snapshot_files()
    assert (run_cli("sanity sanity.h5ad -o . --overwrite")[0], snapshot_files()) == (1, before)


@pytest.mark.parametrize(("error", "status"), [(OSError(28, "No space left on device"), 1), (KeyboardInterrupt, 130)])
def test_a_failure_while_writing_keeps_the_earlier_results(run_cli, monkeypatch, error, status):
    def write_partially(_, path):
        path.write_text("partial")
        raise error

    run_cli("sanity in.h5ad -o out --tables")
    before = snapshot_files()
    monkeypatch.setattr("anndata.AnnData.write_h5ad", write_partially)
    assert (run_cli("sanity in.h5ad -o out --batch-key kind --overwrite")[0], snapshot_files()) == (status, before)


@pytest.mark.skipif(sys.platform != "linux", reason="disk space is preallocated on Linux only")
def test_a_full_disk_is_one_line():
    code = (
        "import resource, sys; from sctrees.cli import main; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, -1)); "
        "sys.exit(main('sanity in.h5ad -o out -q'.split()))"
    )
    before = snapshot_files()
    process = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True, check=False)
    assert (process.returncode, snapshot_files()) == (1, before)
    assert process.stderr == "sctrees: error: Cannot write 1 MB to out: File too large.\n"


def test_sigterm_leaves_no_files(run_cli, monkeypatch):
    monkeypatch.setattr(sct.pp, "sanity", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    before = snapshot_files()
    with pytest.raises(SystemExit, match="143"):
        run_cli("sanity in.h5ad -o out")
    assert snapshot_files() == before


def test_annotations_may_repeat_those_of_the_data_but_not_change_them(run_cli):
    assert run_cli("sanity in.h5ad -o first")[0] == 0
    assert run_cli("sanity first/sanity.h5ad -o second --annotations first/sanity_cells.csv")[0] == 0
    Path("kind.txt").write_text("b\na\n" * 10)
    status, (message,) = run_cli("sanity in.h5ad -o third --annotations kind.txt")
    assert (status, "'kind', with other values" in message) == (1, True)


def test_tree_is_written_if_posteriors_exceed_memory(run_cli, monkeypatch):
    monkeypatch.setattr(
        sct.get, "posteriors", Mock(side_effect=errors.InsufficientMemoryError("Ask for fewer `genes`."))
    )
    message = "sctrees: error: All results except the posteriors were written. Ask for fewer `--genes`."
    assert run_cli("bonsai in.h5ad -o out --posteriors --n-clusters 1") == (1, [message])
    assert Path("out/bonsai.h5ad").exists()


def test_raw_intensities_are_an_error(run_cli):
    raw = sct.datasets.bifurcation(100, 4)
    raw.X = 150 * np.sinh(raw.X)
    raw.write_h5ad("raw.h5ad")
    for command in ("wishbone", "sts"):
        status, lines = run_cli(f"{command} raw.h5ad -o out --root early=True")
        assert status == 1
        assert lines[-1].endswith("pass `--cofactor`: 5 for mass cytometry, about 150 for flow.")


def test_progress_and_warnings_go_to_stderr(run_cli, monkeypatch):
    Path("some.csv").write_text(f"cell,lane\n{sct.io.read('in.h5ad').obs_names[0]},1\n")
    monkeypatch.setattr(logging.root, "handlers", [])
    status, (warning,) = run_cli("sanity in.h5ad -o out --annotations some.csv -q")
    assert (status, warning.startswith("sctrees: warning: 19 of 20 cells")) == (0, True)
    assert run_cli("sanity in.h5ad -o verbose")[1][-1].startswith("sctrees: wrote to verbose: sanity.h5ad")
