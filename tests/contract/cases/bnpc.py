from contract.case import Case

import sctrees as sct

CASE = Case(
    sct.tl.bnpc,
    lambda: sct.datasets.clones(60, 24, 3),
    plot=lambda adata: [
        sct.pl.genotypes(adata, "sample", show=False),
        sct.pl.clone_fractions(adata, "sample", show=False),
        sct.pl.bnpc_traces(adata, show=False),
    ],
    has_tree=True,
    allows_nan=True,
    read=lambda adata: sct.get.clone_fractions(adata),
)
