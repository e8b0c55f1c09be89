from contract.case import Case

import sctrees as sct

CASE = Case(
    sct.tl.bonsai,
    lambda: sct.datasets.counts_on_tree(60, 300),
    plot=lambda adata: sct.pl.tree(adata, "clade", show=False),
    has_tree=True,
    read=lambda adata: sct.get.trends(adata, "gene0", key="bonsai"),
)
