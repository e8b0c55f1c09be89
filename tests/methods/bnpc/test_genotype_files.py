"""VCF files, and the proteins of Tapestri files."""

import gzip

import h5py
import numpy as np
import pytest

import sctrees as sct

N = np.nan
VCF = """##fileformat=VCFv4.2
##contig=<ID=1>
##INFO=<ID=POP_AF,Number=A,Type=Float,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=AD,Number=R,Type=Integer,Description="">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT 001 b c
1 10 rs1 A T . PASS POP_AF=0.25 GT:AD 0/1:5,6 1|1:0,9 ./.:.
1 20 . G C,T . PASS . GT:AD 0/0:8,0,0 1/2:0,3,4 2:0,0,7
1 30 . G A . PASS . GT 0/0 ./1 0/.
""".replace(" ", "\t")


@pytest.mark.needs("cyvcf2")
@pytest.mark.parametrize("name", ["cells.vcf", "cells.vcf.gz"])
def test_vcf_gives_a_mutation_for_each_alternative_allele(name, tmp_path):
    (path := tmp_path / name).write_bytes(gzip.compress(VCF.encode()) if name.endswith("gz") else f"{VCF}\n".encode())
    adata = sct.io.read_mutations(path)
    adata.write_h5ad(tmp_path / "out.h5ad")
    assert list(adata.obs_names) == ["001", "b", "c"]
    assert list(adata.var_names) == ["1:10:A/T", "1:20:G/C", "1:20:G/T", "1:30:G/A"]
    np.testing.assert_array_equal(adata.X.T, [[1, 2, N], [0, 1, 0], [0, 1, 2], [0, 1, N]])
    np.testing.assert_array_equal(adata.layers["mutant"].T, [[6, 9, N], [0, 3, 0], [0, 4, 7], [N, N, N]])
    np.testing.assert_array_equal(adata.layers["total"].T, [[11, 9, N], [8, 7, 7], [8, 7, 7], [N, N, N]])
    np.testing.assert_array_equal(adata.var["population_frequency"], [0.25, N, N, N])


@pytest.mark.needs("cyvcf2")
@pytest.mark.parametrize("text", ["a\tb\n", VCF[:-12]], ids=["table", "truncated"])
def test_malformed_vcf_is_an_error(text, tmp_path):
    (path := tmp_path / "cells.vcf").write_text(text)
    with pytest.raises(ValueError, match="not a complete VCF file"):
        sct.io.read_mutations(path)


def test_tapestri_proteins_are_matched_by_barcode(tmp_path):
    with h5py.File(path := tmp_path / "sample.h5", "w") as file:
        for assay, layer, barcodes, names, values in (
            ("dna_variants", "NGT", [b"a", b"b", b"c"], [b"chr1:5:A/T"], [[0], [1], [3]]),
            ("protein_read_counts", "read_counts", [b"c", b"x", b"a"], [b"CD3", b"CD34"], [[1, 2], [3, 4], [5, 6]]),
        ):
            file[f"assays/{assay}/layers/{layer}"] = values
            file[f"assays/{assay}/ra/barcode"] = barcodes
            file[f"assays/{assay}/ca/id"] = names
    proteins = sct.io.read_mutations(path).obsm["protein"]
    assert list(proteins) == ["CD3", "CD34"]
    np.testing.assert_array_equal(proteins, [[5, 6], [N, N], [1, 2]])
