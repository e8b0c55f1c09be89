"""`io.write_html`."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from anndata import AnnData

from sctrees._adata.explorer.page import PageContent, serialize_page_payloads
from sctrees._adata.series_arguments import accept_series
from sctrees._base.atomic_write import write_atomically
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._explorer.page import render_page


@accept_series("color", "size")
@fill_shared_docs
def write_html(
    adata: AnnData,
    path: str | PathLike[str],
    color: str | None = None,
    *,
    key: str = "bonsai",
    genes: str | Sequence[str] | None = None,
    obs: str | Sequence[str] | None = None,
    size: str | None = None,
    layout: str | None = None,
    disk: bool = False,
    basis: str | bool = True,
    layer: str | None = None,
) -> None:
    """Write the explorer of :func:`sctrees.pl.explore` as one HTML file that needs no network.

    The file contains the cells' names, the results of sctrees, genes and, unless `basis=False`, the embeddings. Data
    that the arguments name are always included. The defaults are added up to 40 MB, and the log lists those omitted.

    Parameters
    ----------
    {adata}
    path
        The output file, with the suffix `.html`. It is written atomically: on an error, an existing file is unchanged.
    {color}
    {key}
    genes
        Genes that the page must contain. It also gets as many others as fit, the best markers of the categories of
        `color` first; an empty list omits those.
    obs
        The columns of `obs` to include. They add to `color`, `size` and the results of sctrees; an empty list omits
        those results. No other column is written, since it may be confidential. Neither are placed labels, or the
        names that branches, clusters and nodes have taken from such a column.
    {first_view}

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(100)
    >>> sct.io.write_html(adata, "tree.html", "clade", key="truth", genes=["gene0"])
    """
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"`path` must end in .html, so that it opens in a browser, but it is {str(path)!r}.")
    with write_atomically(path) as temporary_path:
        content = PageContent(adata, key, color=color, size=size, layout=layout, disk=disk, basis=basis, layer=layer)
        content.title = Path(path).stem
        with temporary_path.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
            file.writelines(render_page(content.title, serialize_page_payloads(content, genes, obs)))
