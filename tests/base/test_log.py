import io
import sys

import pytest

from sctrees._base.log import create_progress_bar


class TerminalStream(io.StringIO):
    def isatty(self):
        return True


class KernelStream(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream_type", "is_shown"), [(io.StringIO, False), (TerminalStream, True), (KernelStream, True)]
)
def test_progress_bars_are_text_and_absent_from_log_files(monkeypatch, stream_type, is_shown):
    monkeypatch.setattr(sys, "stderr", stream := stream_type())
    with create_progress_bar("Outer", 2) as outer, create_progress_bar("Inner", 2) as inner:
        outer.refresh()
        inner.refresh()
    assert ("Inner" in stream.getvalue()) == is_shown
    assert "\x1b" not in stream.getvalue()
