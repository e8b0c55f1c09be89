import pytest

from sctrees.cli import main


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """`run_cli("bonsai in.h5ad -o out")` runs in an empty directory, and returns the status and stderr's lines."""
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, *extra_args):
        capsys.readouterr()
        status = main([*command_line.split(), *map(str, extra_args)])
        captured = capsys.readouterr()
        assert captured.out == ""
        return status, captured.err.splitlines()

    return run_command
