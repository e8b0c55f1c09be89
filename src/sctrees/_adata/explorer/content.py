"""The explorer's view of an AnnData, as payloads that are built on demand."""

from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.colors import to_hex

from sctrees._adata.explorer.genes import GeneReader
from sctrees._adata.explorer.redaction import list_result_columns
from sctrees._adata.inputs.annotations import read_cell_values
from sctrees._adata.inputs.colors import DEFAULT_COLOR, MISSING_COLOR, get_category_colors, is_categorical
from sctrees._adata.inputs.matrices import find_embedding, read_dense
from sctrees._adata.inputs.validation import get_obs_column, get_required, require_choice
from sctrees._adata.storage.results import find_entry, read_entry
from sctrees._adata.trees.cuts import find_cuts
from sctrees._adata.trees.serialization import read_support, read_tree
from sctrees._base.errors import InputError, InputTypeError
from sctrees._base.parallel import Workers
from sctrees._explorer.payloads import (
    MAX_CLUSTERS,
    VIEWER_LAYOUTS,
    build_clusters_payload,
    build_genes_payload,
    build_layout_payload,
    build_tree_payload,
)
from sctrees._explorer.serialization import Payload, round_for_display, round_significand
from sctrees._methods.bonsai.inference.support import SUPPORT_THRESHOLD

DEFAULT_N_CLUSTERS = 10  # few enough for distinct colors
_MAX_CATEGORIES = 1000  # a column with more is probably an identifier, and is included only on request
_SUPPORTED_DTYPES = ("string", "categorical", "boolean", "integer", "floating", "mixed-integer-float", "datetime64")
_DEFAULT_EMBEDDINGS = ("X_umap", "X_tsne", "X_draw_graph_fa", "spatial")  # in order of preference
_GROUP_SUFFIXES = ("clone", "cluster", "branch")  # suffixes of the tree's own columns, in order of preference
_EMBEDDING_BITS = 15  # coordinates are quantized to 2**15 steps, far below one pixel
_COLORMAP_SIZE = 256  # equals COLORMAP_SIZE in js/paint.js


class ExplorerContent:
    """A stored tree with the annotations, genes and embeddings that are available in the viewer.

    The payload keys are `manifest`, `tree`, `names`, `clusters`, `library`, `layout/<name>`, `obs/<i>` and
    `obsm/<i>`, where i indexes `annotations` and `embeddings`, and `genes/<i>`, the i-th block of `genes`. Those lists
    start with the entries of the initial view, which refers to the i-th gene as `gene/<i>`.
    """

    def __init__(
        self,
        adata: AnnData,
        key: str,
        *,
        color: str | None,
        size: str | None,
        layout: str | None,
        disk: bool,
        basis: str | bool,
        layer: str | None,
    ) -> None:
        if not isinstance(adata, AnnData):
            raise InputTypeError(f"`adata` must be an AnnData, not {type(adata).__name__}.")
        self.adata = adata
        self.key = key
        self.title = key
        self.tree = read_tree(adata, key)
        self.n_rows = adata.n_obs
        self.rows = self.tree.row[self.tree.leaves]
        self.gene_reader = GeneReader(adata, key, layer)
        self._includes_embeddings = basis is not False
        entry = read_entry(adata, key)
        self._has_support = "support" in entry
        if layout is None:  # the cells of a group coincide in every layout but the dendrogram
            layout = "dendrogram" if entry["cells_on"] == "groups" else VIEWER_LAYOUTS[0]
        require_choice(layout, "layout", VIEWER_LAYOUTS)
        self.annotations: list[str] = []
        self.genes: list[int] = []  # indices into `gene_reader.names`
        self.genes_per_block = 1
        self.n_omitted_genes = 0  # the last of `genes`, for which there are no payloads
        self.embeddings: list[str] = []
        self.requested_annotations = [name for name in (color, size) if isinstance(name, str) and name in adata.obs]
        self.initial_view: dict[str, Any] = {
            "layout": layout,
            "curvature": int(bool(disk)),
            "color": self._add_column(self._find_default_color() if color is None else color, "color"),
            "size": self._add_column(size, "size"),
            "embedding": self._add_embedding(basis),
        }

    def _find_default_color(self) -> str | None:
        """Return the column of this tree's changes in abundance if there are any, or else that of its groups."""
        obs = self.adata.obs
        for name in self.adata.uns:
            entry = find_entry(self.adata, name)
            is_test = entry and entry["tool"] == "differential_abundance" and entry["params"].get("key") == self.key
            if is_test and f"{name}_significant" in obs and obs[f"{name}_significant"].any():
                return f"{name}_log_fold_change"
        results = list_result_columns(self.adata).intersection(obs)
        return next((name for suffix in _GROUP_SUFFIXES if (name := f"{self.key}_{suffix}") in results), None)

    def _add_column(self, name: str | None, parameter: str) -> str | None:
        """Validate and include the annotation or gene `name`; return its payload key."""
        if name is None:
            return None
        if not isinstance(name, str):
            raise InputTypeError(f"`{parameter}` must name one column of adata.obs or one gene, not {name!r}.")
        values = read_cell_values(self.adata, name, parameter, self.gene_reader.layer)
        if parameter == "size" and is_categorical(values):
            raise InputError(f"`size={name!r}` is categorical. Name a numeric column or a gene, or use `color`.")
        if name in self.adata.obs:
            return f"obs/{_find_or_append(self.annotations, name)}"
        return f"gene/{_find_or_append(self.genes, int(np.argmax(self.gene_reader.names == name)))}"

    def _add_embedding(self, basis: str | bool) -> str | None:
        """Validate and include the embedding that `basis` specifies; return its payload key."""
        obsm = self.adata.obsm
        if isinstance(basis, bool):
            name = next(filter(None, (find_embedding(self.adata, name) for name in _DEFAULT_EMBEDDINGS if basis)), None)
        else:
            name = find_embedding(self.adata, basis) or basis
            if not _is_coordinate_matrix(get_required(obsm, name, "basis", "obsm")):
                raise InputError(f"`basis={basis!r}` is not an embedding: it needs two or more numeric columns.")
        return None if name is None else f"obsm/{_find_or_append(self.embeddings, name)}"

    def list_other_annotations(self) -> list[str]:
        """Return the displayable columns of `obs` that are not in `annotations`, categorical ones first."""
        obs = cast(pd.DataFrame, self.adata.obs)
        tree_keys = [name.removesuffix("_tree_id") for name in map(str, obs) if name.endswith("_tree_id")]
        excluded = {f"{key}_{suffix}" for key in tree_keys for suffix in ("tree_id", "node", "offset")}
        excluded.update(self.annotations)
        names = [
            name
            for name in obs.columns
            if name not in excluded
            and not str(name).endswith("_run_id")
            and pd.api.types.infer_dtype(obs[name]) in _SUPPORTED_DTYPES
            and (not is_categorical(obs[name]) or obs[name].nunique() <= _MAX_CATEGORIES)
        ]
        is_numeric = {name: not is_categorical(obs[name]) for name in names}
        return sorted(names, key=is_numeric.__getitem__)

    def list_other_embeddings(self) -> list[str]:
        """Return the keys of the embeddings in `obsm` that are not in `embeddings`, except the tree's layout."""
        return [
            name
            for name, coordinates in self.adata.obsm.items()
            if self._includes_embeddings
            and name not in (f"X_{self.key}", *self.embeddings)
            and _is_coordinate_matrix(coordinates)
            and not name.endswith(("_checksums", "_error"))
            and (name.startswith("X_") or name in ("pca", "diffmap") or _is_point_array(coordinates))
        ]

    def build_payload(self, key: str) -> Payload:
        """Return the payload with this `key`."""
        kind, _, name = key.partition("/")
        match kind:
            case "manifest":
                return self._build_manifest()
            case "tree":
                return build_tree_payload(self.tree, read_support(self.adata, self.key, self.tree))
            case "layout":
                return build_layout_payload(self.tree, name)
            case "clusters":
                return self.clusters | {"colors": get_category_colors(AnnData(), "", len(self.clusters["merged"]))}
            case "names":
                names = self.adata.obs_names
                rows = {"rows": self.rows.astype(np.int32)} if names.has_duplicates else {}
                return {"names": list(map(str, names.to_numpy(object)[self.rows])), **rows}
            case "library":
                sizes = self.gene_reader.compute_library_sizes()
                if sizes is None:
                    return {}
                sizes = sizes[self.rows]
                return {"sizes": round_for_display(sizes), "medianSize": float(np.median(sizes))}
            case "obs":
                return self._build_annotation_payload(self.annotations[int(name)])
            case "genes":
                genes = self.genes[int(name) * self.genes_per_block :][: self.genes_per_block]
                return build_genes_payload(self.gene_reader.read_values(genes, self.rows))
            case "obsm":
                return self._build_embedding_payload(self.embeddings[int(name)])
        raise ValueError(f"Unknown payload key {key!r}.")

    @cached_property
    def clusters(self) -> Payload:
        """The nested clusterings of the tree, for the cluster slider."""
        with Workers() as workers:
            cuts, _ = find_cuts(self.adata, self.key, self.tree, workers, n_cuts=MAX_CLUSTERS - 1)
        return build_clusters_payload(self.tree, cuts)

    def describe_annotations(self) -> list[dict[str, Any]]:
        """Return the menu entry of each of `annotations` that exists."""
        obs = cast(pd.DataFrame, self.adata.obs)
        return [
            {"key": f"obs/{i}", "name": str(name), "isNumeric": not is_categorical(obs[name])}
            for i, name in enumerate(self.annotations)
            if name in obs
        ]

    def _build_manifest(self) -> Payload:
        """Return the initial view, the lists of available payloads, and the viewer's settings."""
        symbols, identifiers = self.gene_reader.list_aliases(self.genes)
        return {
            "title": self.title,
            "initialView": self.initial_view,
            "excludedCellCount": self.n_rows - len(self.rows),
            "layouts": VIEWER_LAYOUTS,
            "annotations": self.describe_annotations(),
            "genes": [str(name) for name in self.gene_reader.names[self.genes]],
            "geneSymbols": symbols,
            "geneIdentifiers": identifiers,
            "includedGeneCount": len(self.genes) - self.n_omitted_genes,
            "genesPerBlock": self.genes_per_block,
            "isInLibrary": self.gene_reader.in_library[self.genes].astype(np.uint8),
            "genesAreCalls": self.gene_reader.reads_calls,
            "embeddings": [
                {"key": f"obsm/{i}", "name": name.removeprefix("X_")} for i, name in enumerate(self.embeddings)
            ],
            "supportThreshold": SUPPORT_THRESHOLD if self._has_support else None,
            "maxClusterCount": min(MAX_CLUSTERS, len(self.rows)),
            "defaultClusterCount": DEFAULT_N_CLUSTERS,
            "colormap": _sample_colormap("viridis"),
            "missingColor": MISSING_COLOR,
            "defaultColor": DEFAULT_COLOR,
        }

    def _build_annotation_payload(self, name: str) -> Payload:
        values = get_obs_column(self.adata, name, "color")
        if not is_categorical(values):
            numbers = round_for_display(values.to_numpy(float, na_value=np.nan)[self.rows])
            return {"name": str(name), "values": numbers, **self._describe_changes(str(name))}
        column = pd.Categorical(values)
        return {
            "name": str(name),
            "codes": column.codes[self.rows].astype(np.int32),
            "categories": [str(category) for category in column.categories],
            "colors": get_category_colors(self.adata, name, len(column.categories)),
        }

    def _describe_changes(self, name: str) -> Payload:
        """For the log fold changes of an abundance test, return a diverging colormap and the significant cells."""
        significance = f"{name.removesuffix('_log_fold_change')}_significant"
        if not name.endswith("_log_fold_change") or significance not in self.adata.obs:
            return {}
        is_significant = get_obs_column(self.adata, significance, "color").to_numpy(bool, na_value=False)
        return {"colors": _sample_colormap("coolwarm"), "isSignificant": is_significant[self.rows].astype(np.uint8)}

    def _build_embedding_payload(self, name: str) -> Payload:
        matrix = get_required(self.adata.obsm, name, "basis", "obsm")
        matrix = matrix.to_numpy(float, na_value=np.nan) if isinstance(matrix, pd.DataFrame) else matrix
        # The first diffusion component is the steady state, which scanpy skips too.
        first_column = int(name in ("X_diffmap", "diffmap") and matrix.shape[1] > 2)
        points = read_dense(matrix, name, first_column + np.arange(2))[self.rows]
        finite_points = points[np.isfinite(points).all(axis=1)]
        # The viewer shows no axes, so the coordinates can be translated, scaled and rounded to integers.
        origin = finite_points.min(axis=0) if len(finite_points) else 0
        extent = np.ptp(finite_points, axis=0).max() if len(finite_points) else 0
        quantized = np.rint((points - origin) * (2**_EMBEDDING_BITS / (extent or 1)))
        x, y = round_significand(quantized, _EMBEDDING_BITS + 1).T
        return {"x": x, "y": y}


def _sample_colormap(name: str) -> list[str]:
    return [to_hex(color) for color in colormaps[name](np.arange(_COLORMAP_SIZE))]


def _find_or_append[Item](items: list[Item], item: Item) -> int:
    """Return the index of `item` in `items`, appending it if it is absent."""
    if item not in items:
        items.append(item)
    return items.index(item)


def _is_point_array(matrix: Any) -> bool:
    """Return whether `matrix` has two or three unnamed columns. A DataFrame is a table of annotations."""
    return not isinstance(matrix, pd.DataFrame) and matrix.shape[1] in (2, 3)


def _is_coordinate_matrix(matrix: Any) -> bool:
    """Return whether `matrix` is numeric and has at least two columns."""
    dtypes = list(matrix.dtypes) if isinstance(matrix, pd.DataFrame) else [getattr(matrix, "dtype", object)]
    return all(map(pd.api.types.is_numeric_dtype, dtypes)) and len(matrix.shape) == 2 and matrix.shape[1] >= 2
