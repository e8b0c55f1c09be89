"""`io.read_newick`."""

from sctrees._base.errors import InputError
from sctrees._tree.tree import Tree
from sctrees.io._files import FilePath, open_text, report_read_errors


def read_newick(path: FilePath) -> Tree:
    """Read one tree from a plain or compressed Newick file. :func:`sctrees.tl.store_tree` matches it to cells.

    Labels may be quoted, comments in brackets are skipped, and underscores are preserved.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    The tree. A missing branch length is 0, or 1 if the tree has no lengths at all.

    Examples
    --------
    >>> _ = Path("lineage.nwk").write_text("((a:1,b:2):1,c:4);")
    >>> sct.io.read_newick("lineage.nwk")
    Tree with 3 leaves and 5 nodes
    """
    with report_read_errors(path) as input_path, open_text(input_path) as file:
        text = file.read()
        if text.lstrip().upper().startswith("#NEXUS"):
            raise InputError("it is a NEXUS file. Export the tree as Newick.")
        return Tree.from_newick(text)
