from functools import partial

from contract.case import Case

import sctrees as sct

CASE = Case(
    partial(sct.tl.markers, key="truth"),
    lambda: sct.datasets.counts_on_tree(60, 300),
    ("clade",),
    plot=lambda adata: sct.pl.markers(adata, show=False),
    read=lambda adata: sct.get.markers(adata),
)
