from functools import partial

import numpy as np
from contract.case import Case

import sctrees as sct


def make_input():
    adata = sct.datasets.counts_on_tree(60, 30)
    adata.obs["sample"] = np.arange(60) % 4
    adata.obs["condition"] = np.arange(60) % 2
    return adata


CASE = Case(
    partial(sct.tl.differential_abundance, key="truth"),
    make_input,
    ("sample", "condition"),
    plot=lambda adata: sct.pl.abundance(adata, show=False),
    reads_values=False,
)
