"""Read a VCF or BCF file with one sample for each cell, through htslib."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._base.errors import InputError
from sctrees._base.optional import import_optional
from sctrees._base.types import Floats, Ints

VCF_SUFFIXES = (".vcf", ".bcf")
_MISSING = 3
_POPULATION_FREQUENCY_FIELDS = ("POP_AF", "gnomAD_AF")  # the standard field AF is the frequency in these samples


def read_vcf(path: Path) -> AnnData:
    """Return cells by alternative alleles."""
    cyvcf2 = import_optional("cyvcf2", "vcf")
    try:
        file = cyvcf2.VCF(str(path))
        try:
            samples = list(file.samples)
            records = (record for record in file if record.CHROM)  # htslib reads a blank line as a record
            alleles = [allele for record in records for allele in _split_alleles(record)] if samples else []
        finally:
            file.close()
    except Exception as error:  # cyvcf2 raises the base class for a malformed file
        raise InputError(f"this is not a complete VCF file: {error}") from error
    if not alleles:
        raise InputError("this VCF file has no genotypes. It needs a column for each cell, and an alternative allele.")
    annotations, fields = zip(*alleles, strict=True)
    var = pd.DataFrame(annotations).dropna(axis=1, how="all").set_index("variant").rename_axis(None)
    var = var.fillna({"id": "", "filter": "PASS"})
    layers = {
        name: np.stack([field.get(name, np.full(len(samples), np.nan, np.float32)) for field in fields], axis=1)
        for name in ("mutant", "total", "GQ")
        if any(name in field for field in fields)
    }
    return AnnData(
        np.stack([field["call"] for field in fields], axis=1), pd.DataFrame(index=samples), var, layers=layers
    )


def _read_numbers(record: Any, name: str) -> Floats | None:
    """Return a FORMAT field as float32 (n_cells, n_values), with NaN for htslib's negative missing values."""
    values = record.format(name) if name in record.FORMAT else None
    return None if values is None else np.where(values >= 0, values, np.nan).astype(np.float32)


def _split_alleles(record: Any) -> list[tuple[dict[str, Any], dict[str, Ints | Floats]]]:
    """Return the annotations and the cells' values of each alternative allele of a record."""
    if "GT" not in record.FORMAT:
        raise ValueError(f"{record.CHROM}:{record.POS} has no field GT")
    genotype = record.genotype.array()[:, :-1]  # -1 for an unknown allele, and -2 beyond the ploidy
    depths = _read_numbers(record, "AD")
    quality = _read_numbers(record, "GQ")
    frequencies = next((value for name in _POPULATION_FREQUENCY_FIELDS if (value := record.INFO.get(name))), None)
    alleles = []
    for index, allele in enumerate(record.ALT, 1):
        if allele in ("*", "<*>", "<NON_REF>"):
            continue
        is_mutant = genotype == index
        is_homozygous = (is_mutant | (genotype == -2)).all(axis=1)
        call = np.select([is_homozygous, is_mutant.any(axis=1), (genotype == -1).any(axis=1)], [2, 1, _MISSING])
        fields: dict[str, Ints | Floats] = {"call": call.astype(np.int8)}
        if depths is not None and depths.shape[1] > index:
            fields |= {"mutant": depths[:, index], "total": depths.sum(axis=1)}
        if quality is not None:
            fields["GQ"] = quality[:, 0]
        annotation = {
            "variant": f"{record.CHROM}:{record.POS}:{record.REF}/{allele}",
            "chromosome": record.CHROM,
            "position": record.POS,
            "reference": record.REF,
            "alternative": allele,
            "id": record.ID,
            "filter": record.FILTER,
            "population_frequency": frequencies[index - 1] if isinstance(frequencies, tuple) else frequencies,
        }
        alleles.append((annotation, fields))
    return alleles
