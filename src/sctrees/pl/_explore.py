"""`pl.explore`."""

from typing import TYPE_CHECKING

from anndata import AnnData

from sctrees._adata.explorer.notebook import NotebookContent
from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.series_arguments import accept_series
from sctrees._base.docs import fill_shared_docs
from sctrees._base.optional import import_optional

if TYPE_CHECKING:
    from sctrees._explorer.widget import Explorer


@accept_series("color", "size", keeps_columns=True)
@fill_shared_docs
def explore(
    adata: AnnData,
    color: str | None = None,
    *,
    key: str = "bonsai",
    size: str | None = None,
    layout: str | None = None,
    disk: bool = False,
    basis: str | bool = True,
    layer: str | None = None,
    height: int = 640,
) -> "Explorer":  # noqa: UP037  # `inspect.signature` evaluates it, and anywidget is optional
    """Explore a stored tree in a notebook: pan, reroot, color, cut, select cells and find markers.

    Requires the `explore` extra. :func:`sctrees.io.write_html` writes the same viewer as a file.

    Parameters
    ----------
    {adata}
    {color}
    {key}
    {first_view}
    height
        The widget's height in pixels.

    Returns
    -------
    A widget, which renders as the last expression of a notebook cell. Its `selection` is a boolean mask of the selected
    cells, which can also be assigned; `to_obs(name)` writes that mask to `adata.obs`.

    Examples
    --------
    >>> import sctrees as sct
    >>> adata = sct.datasets.counts_on_tree(60, 30)
    >>> viewer = sct.pl.explore(adata, "clade", key="truth")
    >>> viewer.selection = {"clade": "clade 2"}
    >>> viewer.to_obs("selected")
    """
    import_optional("anywidget", "explore")
    from sctrees._explorer.widget import Explorer

    require_integer(height, "height")
    content = NotebookContent(adata, key, color=color, size=size, layout=layout, disk=disk, basis=basis, layer=layer)
    return Explorer(content, int(height))
