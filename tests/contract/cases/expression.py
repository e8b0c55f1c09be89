from functools import partial

from contract.case import Case

import sctrees as sct

CASE = Case(
    partial(sct.tl.differential_expression, groupby={"all": {"condition": ["control", "treated"]}}),
    lambda: sct.datasets.treated_samples(120, 30, 3),
    ("sample", "condition"),
    plot=lambda adata: sct.pl.volcano(adata, show=False),
    needs=("pydeseq2",),
    read=lambda adata: sct.get.differential_expression(adata),
)
