from contract.case import Case

import sctrees as sct

CASE = Case(
    sct.tl.cellstates,
    lambda: sct.datasets.cell_states(60, 300, 4),
    has_tree=True,
    read=lambda adata: sct.get.pseudobulk(adata, "cellstates"),
)
