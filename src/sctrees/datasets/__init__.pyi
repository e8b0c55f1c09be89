from ._bifurcation import bifurcation as bifurcation
from ._branching_genes import branching_genes as branching_genes
from ._clones import clones as clones
from ._embedded_tree import embedded_tree as embedded_tree
from ._samples import treated_samples as treated_samples
from ._states import cell_states as cell_states
from ._trees import counts_on_tree as counts_on_tree
