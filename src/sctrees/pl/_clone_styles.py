"""The clones' names and colors, which follow `obs` if the user renames its categories, and the samples' labels."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from sctrees._adata.inputs.colors import MISSING_COLOR, Palette
from sctrees._adata.methods.bnpc import read_clones
from sctrees.pl._colors import build_coloring
from sctrees.pl._figure import escape_mathtext


def build_clone_styles(adata: AnnData, key: str, palette: Palette) -> pd.DataFrame:
    """Return each clone's displayed `name`, its `color` and whether it `is_listed` in a legend, by its stored name."""
    clones = read_clones(adata, key)
    coloring = build_coloring(adata, f"{key}_clone", palette=palette)
    styles = pd.DataFrame({"name": clones.table.index, "color": MISSING_COLOR, "is_listed": False}, clones.table.index)
    names = adata.obs[f"{key}_clone"]
    cells = np.flatnonzero((clones.label >= 0) & names.notna().to_numpy())
    for clone, index in zip(*np.unique(clones.label[cells], return_index=True), strict=True):
        name = str(names.iloc[cells[index]])
        color = to_hex(tuple(coloring.rgba[cells[index]]))
        styles.loc[styles.index[clone]] = np.array([name, color, name in (coloring.legend or {})], object)
    return styles


def label_groups(ax: Axes, n_cells: pd.Series) -> None:
    """Label the positions 0, 1 and so on with each group's name and its `n_cells`."""
    labels = [f"{escape_mathtext(str(group))}\n{count:,} cells" for group, count in n_cells.items()]
    is_rotated = len(n_cells) > 8 or n_cells.index.str.len().max() > 10
    alignment = "right" if is_rotated else "center"
    ax.set_xticks(range(len(labels)), labels, rotation=40 * is_rotated, ha=alignment, rotation_mode="anchor")
