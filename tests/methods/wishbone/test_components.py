"""`get.component_genes` and `get.component_enrichment`."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import sctrees as sct


@pytest.fixture(scope="module")
def linear_adata():
    """Twenty genes rise along a path and twenty fall; the last is constant."""
    rng = np.random.default_rng(0)
    time = np.linspace(0, 1, 300)
    X = np.outer(time, np.r_[[3] * 20, [-3] * 20, [0] * 50]) + 0.3 * rng.standard_normal((300, 90))
    X[:, -1] = 0.1
    adata = AnnData(X, var=pd.DataFrame({"id": [f"id{i}" for i in range(90)]}, [f"Gene{i}" for i in range(90)]))
    return sct.tl.wishbone(adata, "0", copy=True)


@pytest.mark.parametrize(("window", "is_sparse"), [(1, False), (10, False), (10, True), (200, True)])
def test_correlations_are_those_of_sliding_means(linear_adata, window, is_sparse):
    if is_sparse:
        linear_adata = linear_adata.copy()
        linear_adata.X = sparse.csc_matrix(np.where(linear_adata.X > 0.05, linear_adata.X, 0))
    table = sct.get.component_genes(linear_adata, [1, 4], window=window)
    for number in 1, 4:
        cells = linear_adata.to_df().assign(component=linear_adata.obsm["X_wishbone"][:, number - 1].astype(float))
        means = cells.sort_values("component", kind="stable").rolling(window).mean().dropna()
        np.testing.assert_allclose(table[number][:-1], means.iloc[:, :-2].corrwith(means["component"]), atol=1e-9)
    assert table.loc["Gene89"].isna().all()


def test_pauls_first_component_is_erythroid_against_myeloid(read_shared):
    adata = sct.tl.wishbone(read_shared("paul_myeloid"), {"cell_type": "Multipotent progenitors"}, copy=True)
    first = sct.get.component_genes(adata)[1]
    assert first["Klf1"] * first["Mpo"] < -0.5


@pytest.mark.needs("gseapy")
def test_enrichment_finds_the_simulated_sets(linear_adata, tmp_path):
    sets = {"up": range(20), "down % all": range(20, 40), "flat": range(40, 60)}
    lines = ["\t".join([name, "about", *(f"GENE{i}" for i in genes)]) for name, genes in sets.items()]
    (tmp_path / "sets.gmt").write_text("\r\n".join([*lines, "", ""]))
    table = sct.get.component_enrichment(linear_adata, tmp_path / "sets.gmt", [1], n_permutations=200).set_index(
        "gene_set"
    )
    rising = np.sign(sct.get.component_genes(linear_adata)[1]["Gene0"])
    assert table["score"]["up"] * rising > 0 > table["score"]["down % all"] * rising
    assert table["fdr"][["up", "down % all"]].max() < 0.01 < table["fdr"]["flat"]
    assert set(table["genes"]["up"]) == set(linear_adata.var_names[:20])


@pytest.mark.needs("gseapy")
def test_sets_with_other_names_raise_unless_matched_by_a_column(linear_adata, tmp_path):
    sets = {"up": [f"id{i}" for i in range(20)]}
    with pytest.raises(ValueError, match=r"'id0'.*'Gene0'"):
        sct.get.component_enrichment(linear_adata, sets)
    table = sct.get.component_enrichment(linear_adata, sets, gene_symbols="id", n_permutations=20)
    assert list(table["component"]) == list(linear_adata.uns["wishbone"]["components"])
    with pytest.raises(FileNotFoundError):
        sct.get.component_enrichment(linear_adata, tmp_path / "absent.gmt")
