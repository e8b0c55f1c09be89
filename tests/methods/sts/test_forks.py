import numpy as np
from anndata import AnnData

from sctrees._adata.methods.trajectories import read_paths
from sctrees._adata.storage.results import store_result
from sctrees._adata.trees.branches import build_branch_column
from sctrees._adata.trees.serialization import build_group_tree_slots
from sctrees._tree.tree import Tree


def build_one_cell_per_branch(newick):
    """Put cell i on the branch above node i; cell 0 is not on the tree."""
    tree = Tree.from_newick(newick)
    node = np.r_[-1, 1 : tree.n_nodes]
    adata = AnnData(np.zeros((tree.n_nodes, 1)))
    store_result(
        adata, "t", tool="simulation", params={}, **build_group_tree_slots("t", tree, node, np.full(tree.n_nodes, 0.5))
    )
    adata.obs["t_pseudotime"] = tree.depth - 0.5
    return adata, tree, node


def describe_forks(adata):
    return [
        (fork.name, *fork.arm_names, *(np.flatnonzero(mask).tolist() for mask in (fork.trunk, *fork.arms)))
        for fork in read_paths(adata, "t").list_forks()
    ]


def test_forks_give_trunk_and_arms_through_unary_nodes():
    adata, tree, node = build_one_cell_per_branch("((((A:1):1,(B:1,C:1,D:1)G:1)F:1):1)R;")
    assert describe_forks(adata) == [
        ("F", "A", "G", [1, 2], [3, 4], [5, 6, 7, 8]),
        ("G", "B", "C", [1, 2, 5], [6], [7]),
        ("G", "B", "D", [1, 2, 5], [6], [8]),
        ("G", "C", "D", [1, 2, 5], [7], [8]),
    ]
    assert build_branch_column(tree, node).tolist() == [np.nan, *"FFAAGBCD"]
    assert describe_forks(adata[[4, 1, 8]])[0] == ("F", "A", "G", [1], [0], [2])


def test_a_path_has_a_fork_only_if_rooted_in_its_middle():
    assert describe_forks(build_one_cell_per_branch("((B:1):1)A;")[0]) == []
    assert describe_forks(build_one_cell_per_branch("(A:1,B:1);")[0]) == [("root", "A", "B", [], [1], [2])]
