from contract.case import Case

import sctrees as sct

CASE = Case(
    sct.tl.bonsai_states,
    lambda: sct.datasets.cell_states(60, 300, 6),
    ("true_state",),
    has_tree=True,
    read=lambda adata: sct.tl.markers(adata, "true_state", key="bonsai_states"),
)
