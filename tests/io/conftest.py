import pytest


@pytest.fixture
def write_file(tmp_path):
    """`write_file(content, name)` writes a file without newline translation, and returns its path."""

    def write_content(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write_content


@pytest.fixture(scope="session")
def published_directory(data_directory):
    return data_directory / "as_saved"
