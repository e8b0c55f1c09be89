from functools import partial

from contract.case import Case

import sctrees as sct

CASE = Case(
    partial(sct.tl.bgp, times=2, inducing=5),
    lambda: sct.datasets.branching_genes(60, (0.1, 0.5, 2)),
    args=("pseudotime", "branch"),
    plot=lambda adata: sct.pl.bgp_gene(adata, "gene0", show=False),
    needs=("gpflow",),
    read=lambda adata: sct.get.bgp_assignments(adata, "gene0"),
)
