from contract.case import Case

import sctrees as sct


def make_trajectory():
    return sct.tl.wishbone(sct.datasets.bifurcation(300), {"early": True}, copy=True)


CASE = Case(
    sct.tl.fate_probabilities,
    make_trajectory,
    plot=lambda adata: sct.pl.trends(adata, "marker0", show=False),
    reads_values=False,
    read=lambda adata: sct.get.trends(adata, "marker0", "wishbone_fates_pseudotime"),
)
