from contract.case import Case

import sctrees as sct

CASE = Case(
    sct.tl.wishbone,
    lambda: sct.datasets.bifurcation(300),
    args=({"early": True},),
    plot=lambda adata: [plot(adata, show=False) for plot in (sct.pl.wishbone, sct.pl.trend_heatmap)][-1],
    read=lambda adata: sct.get.component_genes(adata),
)
