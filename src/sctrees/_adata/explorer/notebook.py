"""The explorer's content with a running kernel: payloads on demand, markers among all genes, and selections."""

from typing import Any

import numpy as np
import pandas as pd

from sctrees._adata.explorer.content import ExplorerContent
from sctrees._adata.inputs.selection import find_cells
from sctrees._adata.inputs.validation import align_series
from sctrees._adata.methods.bonsai.marker_table import compute_marker_table
from sctrees._adata.storage.results import validate_target
from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers
from sctrees._base.types import Bools, Ints
from sctrees._explorer.serialization import Payload

_SAVED_NAMES_KEY = "saved_selections"  # in `uns`, so that a rerun of the notebook may replace its own columns


class NotebookContent(ExplorerContent):
    """Includes all annotations, genes and embeddings, because the viewer fetches payloads lazily."""

    def __init__(self, *args: Any, **view_options: Any) -> None:
        super().__init__(*args, **view_options)
        self.annotations += self.list_other_annotations()
        self.embeddings += self.list_other_embeddings()
        self.genes += np.setdiff1d(np.arange(len(self.gene_reader.names)), self.genes).tolist()
        self._obs_names = self.adata.obs_names

    def list_initial_keys(self) -> list[str]:
        """Return the keys of the payloads that the initial view needs."""
        view = self.initial_view
        layout_keys = [] if view["layout"] == "dendrogram" else [f"layout/{view['layout']}"]
        data_keys = [view[field] for field in ("color", "size", "embedding") if view[field]]
        if any(key.startswith("gene/") for key in data_keys):
            data_keys = ["library", *(key.replace("gene/", "genes/") for key in data_keys)]
        return list(dict.fromkeys(["manifest", "tree", *layout_keys, *data_keys]))

    def build_payload(self, key: str) -> Payload:
        """Return the payload with this `key`."""
        self._validate_obs_names()
        if key == "annotations":  # the current ones, since the user may add columns at any time
            self.annotations += self.list_other_annotations()
            return {"annotations": self.describe_annotations()}
        return super().build_payload(key)

    def compute_markers(self, group_a: Bools, group_b: Bools) -> Payload:
        """Return the statistics of `tl.markers` for `group_a` against `group_b`, both masks of shape (n_obs,)."""
        self._validate_obs_names()
        groups: dict[str, Ints] = {"A": np.flatnonzero(group_a)}
        with Workers() as workers:
            table = compute_marker_table(
                self.adata, self.key, self.tree, groups, np.flatnonzero(group_b), workers, with_score=False
            )
        effect = "log2_fold_change" if table["log2_fold_change"].notna().any() else "difference"
        columns = {"rankScore": "rank_score", "effect": effect, "auc": "auc"}
        statistics = {field: table[column].to_numpy(np.float32) for field, column in columns.items()}
        return {"genes": [str(gene) for gene in table["gene"]], "effectName": effect, **statistics}

    def resolve_selection(self, cells: Any) -> Bools:
        """Return the read-only mask (n_obs,) of those `cells` that are on the tree. It may be all False."""
        mask = np.zeros(self.n_rows, bool)
        if isinstance(cells, pd.Series) and pd.api.types.infer_dtype(cells) == "boolean":
            cells = align_series(cells, self.adata.obs_names, "selection")
        # A mask is accepted even if `obs_names` changed: the viewer sends masks, and an error here would silently
        # leave the previous selection in effect.
        if np.shape(cells) == mask.shape and pd.api.types.infer_dtype(cells) == "boolean":
            mask[self.rows] = pd.array(cells, "boolean").to_numpy(bool, na_value=False)[self.rows]
        elif cells is not None and np.shape(cells) != (0,):
            self._validate_obs_names()
            mask[self.rows] = np.isin(self.rows, find_cells(self.adata, cells, "selection"))
        mask.flags.writeable = False
        return mask

    def save_selection(self, name: str, mask: Bools, *, overwrite: bool) -> None:
        """Write `mask` to `obs[name]`. Unless `overwrite` is set, only an earlier selection is replaced."""
        self._validate_obs_names()
        adata = self.adata
        if not isinstance(name, str) or not name.strip(" .") or "/" in name:
            raise InputError(f"The column name must be a non-empty string without '/', not {name!r}.")
        if name in ("_index", adata.obs_names.name):
            raise InputError(f"h5ad files use the name {name!r} for the cells' names. Choose another name.")
        if name in adata.var_names or (adata.raw is not None and name in adata.raw.var_names):
            raise InputError(f"{name!r} is a gene, so `color={name!r}` would be ambiguous. Choose another name.")
        validate_target(adata, name)
        saved_names = list(adata.uns.get(_SAVED_NAMES_KEY, ()))
        if name in adata.obs and not overwrite and not (name in saved_names and adata.obs[name].dtype == bool):
            raise InputError(
                f"adata.obs[{name!r}] exists already, and is not a saved selection. Choose another name, or replace it "
                f"with `to_obs({name!r}, overwrite=True)`."
            )
        adata.obs[name] = mask.copy()
        adata.uns.pop(f"{name}_colors", None)
        adata.uns[_SAVED_NAMES_KEY] = list(dict.fromkeys([*saved_names, name]))

    def _validate_obs_names(self) -> None:
        if not self.adata.obs_names.equals(self._obs_names):
            raise InputError("`adata.obs_names` have changed. Call `sctrees.pl.explore` again.")
