"""Write the files of one run. Their names start with the subcommand's, so that several can use one directory."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, cast

import matplotlib
import numpy as np
import pandas as pd
from anndata import AnnData

import sctrees as sct
from sctrees._adata.inputs.values import MAX_MARKER_COUNT
from sctrees._adata.trees.serialization import export_newick
from sctrees._base.errors import SctreesError
from sctrees._base.log import logger
from sctrees.cli._table_writers import insert_index_column, write_csv, write_taxonium

matplotlib.use("agg")  # never open a window, even if there is a display

# Upper estimates of what an h5ad needs beyond its arrays: HDF5 metadata, and the name of each cell and feature.
_H5AD_OVERHEAD_BYTES = 2**20
_BYTES_PER_NAME = 200
_FIGURE_DPI = 200  # sharp on high-density displays


@dataclass(frozen=True)
class ResultWriter:
    """Writes the files `<key><suffix>` in `directory`. The subcommand stores its result in `uns[key]`."""

    directory: Path
    key: str
    page_annotations: list[str] | None = None  # the `obs` argument of `io.write_html`
    error_messages: list[str] = field(default_factory=list)

    @contextmanager
    def defer_errors(self, step_name: str) -> Iterator[None]:
        """Record an error of an optional step, so that the subcommand writes its other results before it fails."""
        try:
            yield
        except (SctreesError, MemoryError) as error:
            self.error_messages.append(f"All results except {step_name} were written. {error}")

    def get_path(self, suffix: str) -> Path:
        """Return the path of the file with `suffix`."""
        return self.directory / f"{self.key}{suffix}"

    def require_disk_space(self, adata: AnnData) -> None:
        """Raise an `OSError` if `adata` exceeds the free space or a quota, on which HDF5 would crash mid-write."""
        parts = [adata] if adata.raw is None else [adata, AnnData(adata.raw.X, var=adata.raw.var)]
        n_bytes = _H5AD_OVERHEAD_BYTES + sum(part.__sizeof__() + _BYTES_PER_NAME * sum(part.shape) for part in parts)
        try:
            with TemporaryFile(dir=self.directory) as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, n_bytes)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                message = f"Cannot write {n_bytes / 1e6:,.0f} MB to {self.directory.parent}: {error.strerror}."
                raise OSError(message) from None

    def write_h5ad(self, suffix: str, adata: AnnData) -> None:
        """Write `adata`, after checking the disk space."""
        self.require_disk_space(adata)
        adata.write_h5ad(self.get_path(suffix))

    def write_table(self, suffix: str, table: pd.DataFrame, index_name: str | None = None) -> None:
        """Write `table` as CSV. With `index_name`, its index is the first column."""
        write_csv(table if index_name is None else insert_index_column(table, index_name), self.get_path(suffix))

    def write_var(self, suffix: str, adata: AnnData, index_name: str) -> None:
        """Write `adata.var` as CSV, with the feature names in the column `index_name`."""
        self.write_table(suffix, cast(pd.DataFrame, adata.var), index_name)

    def write_data(self, adata: AnnData) -> None:
        """Write the h5ad with the results, and the table of cells."""
        self.write_h5ad(".h5ad", adata)
        self.write_table("_cells.csv", _build_cell_table(adata))

    def write_figure(self, suffix: str, axes: Any) -> None:
        """Save and close the figure of `axes`, which is one Axes or a collection of them."""
        from matplotlib import pyplot as plt

        figure = np.ravel(axes)[0].figure
        figure.savefig(self.get_path(suffix), dpi=_FIGURE_DPI, bbox_inches="tight")
        plt.close(figure)

    def write_tree(self, adata: AnnData, color: str | None, genes: list[str] | None = None) -> None:
        """Write the files of `TREE_SUFFIXES`."""
        self.get_path(".nwk").write_text(export_newick(adata, self.key) + "\n", encoding="utf-8")
        tree = sct.get.tree(adata, self.key)
        write_taxonium(tree, _build_cell_table(adata), self.get_path("_taxonium.nwk"), self.get_path("_taxonium.tsv"))
        logger.info("writing the explorer")
        sct.io.write_html(
            adata, self.get_path(".html"), color, key=self.key, genes=genes, obs=self.page_annotations or None
        )

    def write_trends(self, adata: AnnData, genes: list[str] | None, layer: str | None) -> None:
        """Write the files of `TREND_SUFFIXES`, unless `genes` is None and there are too many features."""
        if genes is None and adata.n_vars > MAX_MARKER_COUNT:
            logger.info("for trends along the branches, select genes with --genes")
            return
        pseudotime = f"{self.key}_pseudotime"
        self.write_table("_trends.csv", sct.get.trends(adata, genes, pseudotime, layer=layer))
        self.write_figure("_trends.png", sct.pl.trend_heatmap(adata, genes, pseudotime, layer=layer, show=False))


def _build_cell_table(adata: AnnData) -> pd.DataFrame:
    obs = cast(pd.DataFrame, adata.obs)
    return insert_index_column(obs.loc[:, ~obs.columns.astype(str).str.endswith(("_tree_id", "_run_id"))], "cell")
