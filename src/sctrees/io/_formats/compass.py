"""Read COMPASS's variant table: annotation columns, then one column of `ref:alt[:genotype]` for each cell."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.types import Ints, Strings
from sctrees.io._tables.columns import infer_column_types
from sctrees.io._tables.sheets import Line, open_sheet

_CALL = re.compile(r"(\d{1,9}):(\d{1,9})(?::([0-3]))?")
_NO_GENOTYPE = -1
_MISSING_GENOTYPE = 3
_READ_ERROR_RATE = 0.01  # typical of amplicon sequencing; one read in seven then makes a call heterozygous


def read_compass(path: Path) -> AnnData | None:
    """Return cells by variants, or None if `path` is another kind of table."""
    with open_sheet(path, is_numeric=False) as sheet:
        if len(sheet.sample_rows) < 2:
            return None
        header, first_row = sheet.sample_rows[:2]
        # The cells are the columns start:stop.
        stop = max((j for j, field in enumerate(first_row) if field), default=0) + 1
        if not _CALL.fullmatch(first_row[stop - 1]):
            return None
        start = stop - 1
        while start and _CALL.fullmatch(first_row[start - 1]):
            start -= 1
        if "FREQ" in (uppercase_header := [heading.upper() for heading in header]):
            start = min(start, uppercase_header.index("FREQ") + 1)
        has_genotypes = first_row[stop - 1].count(":") == 2
        if not has_genotypes and stop - start == 1 and "FREQ" not in uppercase_header:
            return None  # a column of times or loci
        if len(header) != len(first_row):
            raise InputError(f"the header has {len(header):,} fields, but the first row has {len(first_row):,}.")
        call_blocks = []
        annotation_blocks = []
        for lines in sheet.iterate_blocks(1):
            fields = sheet.split_fields(lines)
            call_blocks.append(_parse_calls(fields[:, start:stop], lines, has_genotypes))
            annotation_blocks.append(fields[:, :start])
    reference_reads, mutant_reads, genotype = np.ascontiguousarray(np.concatenate(call_blocks).T)
    if not has_genotypes:
        logger.info("%s has only read counts, so each call is the genotype under which they are most likely", path.name)
        genotype = _call_genotypes(reference_reads, mutant_reads)
    annotations = pd.DataFrame(np.concatenate(annotation_blocks), columns=header[:start])
    var = infer_column_types(annotations.loc[:, [bool(heading) for heading in header[:start]]])
    name_column = next((heading for heading in var.columns if heading.upper() == "NAME"), None)
    var.index = pd.Index((var.index if name_column is None else var.pop(name_column)).astype(str).tolist())
    depth = reference_reads + mutant_reads
    layers = {"DP": depth, "AF": (100 * mutant_reads / np.maximum(depth, 1)).astype(np.float32)}
    return AnnData(genotype, pd.DataFrame(index=header[start:stop]), var, layers=layers)


def _call_genotypes(reference_reads: Ints, mutant_reads: Ints) -> Ints:
    """Return the number of mutant alleles that maximizes the binomial likelihood; missing where there is no read."""
    fraction = np.array([_READ_ERROR_RATE, 0.5, 1 - _READ_ERROR_RATE], np.float32)
    log_likelihood = mutant_reads[..., None] * np.log(fraction) + reference_reads[..., None] * np.log1p(-fraction)
    return np.where(reference_reads + mutant_reads > 0, log_likelihood.argmax(axis=-1), _MISSING_GENOTYPE)


def _parse_calls(fields: Strings, lines: list[Line], has_genotypes: bool) -> Ints:
    """Return reference reads, mutant reads and genotype, int32 (n_variants, n_cells, 3)."""
    codes, unique_fields = pd.factorize(fields.ravel())
    calls = np.empty((len(unique_fields), 3), np.int32)
    for code, field in enumerate(unique_fields):
        if not (match := _CALL.fullmatch(field.strip())) or (match[3] is not None) != has_genotypes:
            line = lines[np.argmax(codes == code) // fields.shape[1]]
            expected = "`ref:alt:genotype`, such as 23:41:1" if has_genotypes else "`ref:alt`, such as 23:41"
            raise InputError(
                f"line {line.number:,} contains {field!r} instead of {expected}. "
                "The file is truncated, or a spreadsheet has converted them to times."
            )
        calls[code] = match.groups(_NO_GENOTYPE)
    return calls[codes].reshape(len(lines), -1, 3)
