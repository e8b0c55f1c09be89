from contract.case import Case

import sctrees as sct

CASE = Case(
    sct.tl.sts,
    lambda: sct.datasets.bifurcation(150),
    args=({"early": True},),
    plot=lambda adata: [sct.pl.sts_scores(adata, show=False), sct.pl.sts(adata, basis="X", show=False)][-1],
    has_tree=True,
    read=lambda adata: sct.get.trends(adata, "marker0"),
)
