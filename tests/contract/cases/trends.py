from functools import partial

from contract.case import Case

import sctrees as sct

CASE = Case(
    partial(sct.tl.test_trends, pseudotime="true_pseudotime"),
    lambda: sct.datasets.bifurcation(300, 4),
    read=lambda adata: sct.get.trend_tests(adata),
)
