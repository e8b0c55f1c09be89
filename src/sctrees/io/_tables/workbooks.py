"""Read Excel and OpenDocument workbooks."""

import csv
import io
from pathlib import Path

from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.optional import import_optional
from sctrees.io._files import convert_parse_errors

WORKBOOK_SUFFIXES = (".xls", ".xlsx", ".xlsm", ".ods")


def read_workbook_as_text(path: Path) -> io.StringIO:
    """Return the largest sheet as tab-delimited text."""
    calamine = import_optional("python_calamine", "excel")
    with convert_parse_errors("a workbook", calamine.CalamineError):
        try:
            workbook = calamine.CalamineWorkbook.from_path(path)
        except calamine.PasswordError as error:
            raise InputError("it is protected by a password. Save a copy without one.") from error
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names}
    largest_name = max(sheets, key=lambda name: sheets[name].height * sheets[name].width)
    if sum(sheet.height > 0 for sheet in sheets.values()) > 1:
        logger.info("Reading %r, the largest sheet of %s", largest_name, path.name)
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        [int(value) if isinstance(value, float) and value.is_integer() else value for value in row]
        for row in sheets[largest_name].to_python(skip_empty_area=False)
    )
    text.seek(0)
    return text
