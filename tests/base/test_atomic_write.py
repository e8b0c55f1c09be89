"""Atomic replacement of files."""

import pytest

from sctrees._base.atomic_write import write_atomically


def test_write_preserves_symlinks_and_permissions_and_rolls_back_on_interrupt(tmp_path):
    target = tmp_path / "file"
    link = tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with write_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    with pytest.raises(KeyboardInterrupt), write_atomically(link) as temporary_path:  # noqa: PT012
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert (target.read_text(), target.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)
    assert len(list(tmp_path.iterdir())) == 2
