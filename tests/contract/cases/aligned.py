import numpy as np
from contract.case import Case

import sctrees as sct


def make_replicates():
    adata = sct.datasets.bifurcation(300, 4)
    adata.obs["replicate"] = np.arange(adata.n_obs) % 2
    return adata


CASE = Case(
    sct.tl.align_replicates,
    make_replicates,
    args=("replicate", "true_pseudotime"),
    plot=lambda adata: sct.pl.trends(adata, "marker0", "aligned_pseudotime", groupby="replicate", show=False),
    read=lambda adata: sct.get.trends(adata, "marker0", "aligned_pseudotime", groupby="replicate"),
)
