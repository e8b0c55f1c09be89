"""Parameter descriptions that several public calls share. A docstring line `{name}` stands for one."""

import re
from collections.abc import Callable
from textwrap import indent
from typing import Any

_DESCRIPTIONS = {
    "adata": "adata\n    The cells.",
    "counts_layer": (
        'layer\n    The layer that holds UMI counts. By default, they are in `layers["counts"]`, `X` and `raw`,\n'
        "    and then recovered from the result of `normalize_total` and `log1p`."
    ),
    "mask_var": "mask_var\n    Use only some features: a list of names, a boolean mask, or a boolean column of `var`.",
    "batch_key": (
        "batch_key\n    One or more columns of `obs`, whose combinations are the batches. The populations that\n"
        "    batches share are aligned, and one that only a single batch has stays separate."
    ),
    "study_design": (
        "sample_key\n    The column of `obs` that names the samples. Each compared condition needs at least two.\n"
        "condition_key\n    The column with each sample's condition. For numbers with over two values,\n"
        "    the slope is tested.\n"
        "design\n    The samples' covariates: columns of `obs`, or a formula such as\n"
        '    `"~ donor + condition"` for paired donors.\n'
        "contrast\n    The conditions to compare, as `(tested, reference)`. By default, the second category\n"
        "    against the first."
    ),
    "measurements": (
        "layer, error_layer, batch_key\n    What to read, as in :func:`sctrees.tl.bonsai`. By default, what the tree\n"
        "    was built from; for a tree from elsewhere, what `tl.bonsai` would take."
    ),
    "root": (
        'root\n    A cell\'s name, a boolean mask, or a mapping such as `{"cell_type": "HSC"}`. Of a group, a central\n'
        "    cell is taken."
    ),
    "trend_inputs": (
        "genes\n    Genes, markers or numeric columns of `obs`; by default, all of `var_names`.\n"
        "pseudotime\n    A numeric column of `obs`, from any tool and on any scale.\n"
        "branch\n    A column of `obs`, or None for one path. By default `x_branch` goes with `x_pseudotime`."
    ),
    "trend_smoothing": (
        "layer\n    The layer to read. By default `raw` if there is one, and otherwise `X`.\n"
        "    Raw counts of more than 100 genes are scaled to the median library size.\n"
        "n_bins\n    The number of points along the whole of pseudotime.\n"
        "bandwidth\n    The standard deviation of the Gaussian weights, in pseudotime; by default Silverman's rule."
    ),
    "bgp_genes": "genes\n    One or more names; by default the genes called branching, strongest first.",
    "key": "key\n    The stored result to use: the `key_added` of the call that made it.",
    "key_added": "key_added\n    The key in `uns`, and the prefix of the other slots written.",
    "n_jobs": "n_jobs\n    The number of threads; by default, all cores. The result does not depend on it.",
    "client": "client\n    A `dask.distributed.Client` to run blocks of work on, instead of threads.",
    "rng": "rng\n    A seed or a NumPy generator. One seed gives one result.",
    "copy": "copy\n    Return a changed copy instead of writing to `adata`.",
    "color": "color\n    A column of `obs`, or a gene.",
    "gene_source": (
        "layer, use_raw\n    Where a gene's values come from; by default `raw`, or else `X`. Raw counts are shown\n"
        "    log-normalized, unless `layer` names them.\n"
        "gene_symbols\n    The column of `var` that holds the names of the genes; by default `var_names`."
    ),
    "category_style": (
        "palette\n    The colors of categories: a colormap's name, a list or a mapping. By default, as in scanpy,\n"
        '    `uns["<color>_colors"]`.\n'
        "groups\n    The categories to color; all others are gray.\n"
        'legend_loc\n    `"right margin"`, `"on data"`, a location of matplotlib such as `"upper left"`, or None.'
    ),
    "title": "title\n    The title, or a list with one for each panel.",
    "first_view": (
        "size\n    A column of numbers in `obs`, or a gene, that sets the cells' sizes.\n"
        'layout\n    `"equal_daylight"`, `"equal_angle"` or `"dendrogram"`. By default the first, or a dendrogram for\n'
        "    a tree of clones or states.\n"
        "disk\n    Start on the hyperbolic disk.\n"
        'basis\n    An entry of `obsm` to show beside the tree, such as `"umap"`; False for none. By default a UMAP,\n'
        "    t-SNE, force layout or spatial map, if there is one.\n"
        "layer\n    The layer that a gene's values come from; by default `raw`, or else `X`."
    ),
    "ax": "ax\n    The axes to draw on; by default, a new figure.",
    "show": "show\n    Show the figure and return None. By default, as in scanpy: unless `ax` is given.",
}


def fill_shared_docs[F: Callable[..., Any]](function: F) -> F:
    """Replace each `{name}` line in the docstring of `function` by the shared description."""
    function.__doc__ = re.sub(
        r"^( *)\{(\w+)\}$",
        lambda line: indent(_DESCRIPTIONS[line[2]], line[1]),
        function.__doc__ or "",
        flags=re.MULTILINE,
    )
    return function
