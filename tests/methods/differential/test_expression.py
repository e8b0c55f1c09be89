"""`tl.differential_expression`."""

import numpy as np
import pytest

import sctrees as sct
from sctrees.errors import ExcludedDataWarning, InputError

pytestmark = pytest.mark.needs("pydeseq2")


def test_induced_genes_lead_and_a_group_without_replicates_is_left_out():
    adata = sct.datasets.treated_samples(900, 100)
    groups = {"first": {"cell_type": "type 1"}, "one donor": {"donor": "donor 1"}}
    with pytest.warns(ExcludedDataWarning, match="one donor"):
        sct.tl.differential_expression(adata, "sample", "condition", groups, design="~ donor + condition", n_jobs=1)
    top = sct.get.differential_expression(adata, n_genes=5)
    assert set(top["gene"]) == set(adata.var_names[adata.var["induced"]])
    assert top["log_fold_change"].mean() == pytest.approx(np.log2(6), abs=0.25)
    assert {text.get_text() for text in sct.pl.volcano(adata, genes=5, show=False).texts} >= set(top["gene"])
    assert sct.pl.volcano(adata, title="Treated", show=False).get_title() == "Treated"


def test_groups_that_follow_the_conditions_are_refused():
    with pytest.raises(InputError, match="batch_key='sample'"):
        sct.tl.differential_expression(sct.datasets.treated_samples(200, 20), "sample", "condition", "condition")


def test_interferon_induces_its_genes_in_b_cells(read_shared):
    adata = read_shared("kang_pbmc_samples")
    adata = adata[:, (np.arange(adata.n_vars) % 6 == 0) | (adata.var_names == "ISG15")].copy()
    sct.tl.differential_expression(adata, "sample", "condition", {"B": {"cell_type": "B cells"}}, n_jobs=1)
    assert sct.get.differential_expression(adata, n_genes=3).set_index("gene").loc["ISG15", "log_fold_change"] > 4
