"""The content of an offline page: all requested payloads, and as many default payloads as fit the size limit."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from sctrees._adata.explorer.content import DEFAULT_N_CLUSTERS, ExplorerContent
from sctrees._adata.explorer.redaction import is_listed, is_shareable, list_categories, list_result_columns
from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import format_names
from sctrees._adata.methods.bonsai.marker_table import compute_marker_table
from sctrees._adata.storage.results import read_entry
from sctrees._base.errors import InputError
from sctrees._base.log import create_progress_bar, logger
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import NULL, Ints
from sctrees._explorer.page import MAX_PAYLOAD_BYTES
from sctrees._explorer.payloads import RADIAL_LAYOUTS, build_genes_payload
from sctrees._explorer.serialization import Payload, serialize_payload

_MAX_MARKER_GROUPS = 50  # bounds the size of the marker table
_BYTES_PER_VALUE = 5  # an upper bound for a compressed index and value
# Numbers of cells times genes. The browser inflates a whole block to show one gene; a batch takes one pass over X.
_BLOCK_VALUES = 2**20
_BATCH_VALUES = 2**25

type Names = str | Sequence[str] | None


class PageContent(ExplorerContent):
    """Redacts the user's text in results, such as branches that are named for cell types, unless it is requested."""

    def build_payload(self, key: str) -> Payload:
        """Return the payload with this `key`."""
        payload = super().build_payload(key)
        if key == "tree":
            return payload | {"labels": self._redact_node_labels(payload["labels"])}
        if "categories" in payload and self.annotations[int(key.removeprefix("obs/"))] in self._unrequested_results:
            return payload | {"categories": self._redact_categories(payload["name"], payload["categories"])}
        return payload

    @cached_property
    def _requested_categories(self) -> set[str]:
        return list_categories(self.adata, self.requested_annotations)

    @cached_property
    def _unrequested_results(self) -> set[str]:
        is_text = {name: not pd.api.types.is_bool_dtype(dtype) for name, dtype in self.adata.obs.dtypes.items()}
        return {name for name in list_result_columns(self.adata) if is_text.get(name)} - {*self.requested_annotations}

    def _redact_categories(self, column: str, names: list[str]) -> list[str]:
        redacted = [
            name if is_shareable(name, self._requested_categories) else f"group {number}"
            for number, name in enumerate(names, start=1)
        ]
        if redacted != names:
            logger.info("The page numbers the groups of %r; to share their names, add it with `obs`", column)
        return redacted

    def _redact_node_labels(self, labels: list[list[Any]]) -> list[list[Any]]:
        """Drop the labels that come from an annotation. Others, such as those of a Newick file, belong to the tree."""
        dropped = {name for _, name in labels if not is_shareable(name, self._requested_categories)}
        if dropped and "groupby" not in read_entry(self.adata, self.key)["params"]:
            categories = list_categories(self.adata, [*self.annotations, *self.list_other_annotations()])
            dropped = {name for name in dropped if is_listed(name, categories)}
        if dropped:
            logger.info("The page omits the names of nodes that come from an annotation; add that with `obs`")
        return [label for label in labels if label[1] not in dropped]


def serialize_page_payloads(content: PageContent, genes: Names, obs: Names) -> dict[str, bytes]:
    """Serialize every payload of the page, by key, and extend the lists in `content` to match.

    The names in `genes` and `obs` add to the defaults, but an empty list omits the defaults.
    """
    columns = content.adata.obs.columns
    if obs is not None:
        content.requested_annotations += list(columns[find_indices(columns, obs, "obs", "adata.obs")])
        _extend_unique(content.annotations, content.requested_annotations)
    if genes is not None:
        _extend_unique(content.genes, find_indices(content.gene_reader.names, genes, "genes", "adata.var_names"))
    included = {"obs": content.annotations, "obsm": content.embeddings}
    defaults = {
        "obs": _select_default_annotations(content) if obs is None or len(obs) else [],
        "obsm": content.list_other_embeddings(),
    }
    required_keys = ["tree", "names", "clusters", "library", *(f"layout/{layout}" for layout in RADIAL_LAYOUTS)]
    required_keys += [f"{kind}/{i}" for kind, names in included.items() for i in range(len(names))]
    payloads = {key: serialize_payload(content.build_payload(key)) for key in required_keys}
    # Annotations and embeddings take at most half of the space, so that some is left for genes.
    remaining_bytes = (MAX_PAYLOAD_BYTES - _count_bytes(payloads)) // 2
    for kind, names in included.items():
        for name in defaults[kind]:
            key = f"{kind}/{len(names)}"
            names.append(name)
            if len(serialized := serialize_payload(content.build_payload(key))) <= remaining_bytes:
                payloads[key] = serialized
                remaining_bytes -= len(serialized)
            else:
                logger.info("To stay within 40 MB, the page omits %r; name it in `obs` or `basis`", names.pop())
    n_required_genes = len(content.genes)
    if genes is None or len(genes):
        _extend_unique(content.genes, _rank_genes(content, MAX_PAYLOAD_BYTES - _count_bytes(payloads)))
    content.genes_per_block = max(_BLOCK_VALUES // len(content.rows), 1)
    remaining_bytes = MAX_PAYLOAD_BYTES - _count_bytes(payloads) - len(_serialize_manifest(content))
    for block, serialized in enumerate(_serialize_gene_blocks(content)):
        n_included = block * content.genes_per_block
        if (remaining_bytes := remaining_bytes - len(serialized)) < 0 and n_included >= n_required_genes:
            content.n_omitted_genes = len(content.genes) - n_included
            logger.info(
                f"To stay within 40 MB, the page holds {n_included:,} of {len(content.genes):,} genes, the best "
                "markers first; add others with `genes`"
            )
            break
        payloads[f"genes/{block}"] = serialized
    return {"manifest": _serialize_manifest(content), **payloads}


def _extend_unique[Item](items: list[Item], new_items: Iterable[Any]) -> None:
    items[:] = dict.fromkeys([*items, *new_items])


def _count_bytes(payloads: dict[str, bytes]) -> int:
    return sum(map(len, payloads.values()))


def _serialize_manifest(content: ExplorerContent) -> bytes:
    return serialize_payload(content.build_payload("manifest"))


def _serialize_gene_blocks(content: ExplorerContent) -> Iterator[bytes]:
    batch_size = content.genes_per_block * max(_BATCH_VALUES // (content.genes_per_block * len(content.rows)), 1)
    with create_progress_bar("Writing the page", unit="block") as progress_bar:
        for genes in batched(content.genes, batch_size, strict=False):
            values = content.gene_reader.read_values(genes, content.rows)
            for block in split_range(len(genes), content.genes_per_block):
                yield serialize_payload(build_genes_payload(values[:, block]))
                progress_bar.update()


def _select_default_annotations(content: ExplorerContent) -> list[str]:
    """Return the results of sctrees. Any other column may be confidential, so it is included only on request."""
    results = list_result_columns(content.adata)
    names = content.list_other_annotations()
    if omitted := [name for name in names if name not in results]:
        logger.info("The page omits the annotations %s; add those that may be shared with `obs`", format_names(omitted))
    return [name for name in names if name not in omitted]


def _assign_marker_groups(content: ExplorerContent) -> Ints:
    """Return each leaf's group, or NULL: its category in the initial color column, or else its default cluster."""
    color_key = content.initial_view["color"] or ""
    color = content.build_payload(color_key) if color_key.startswith("obs/") else {}
    if "codes" in color and 2 <= len(np.unique(color["codes"])) <= _MAX_MARKER_GROUPS:
        return color["codes"]
    return np.array(content.clusters["merged"][:DEFAULT_N_CLUSTERS][-1])[content.clusters["finest"]]


def _rank_genes(content: ExplorerContent, available_bytes: int) -> list[int]:
    """Return all genes. Unless all will fit, each group's top marker is first, then each group's second, and so on."""
    reader = content.gene_reader
    all_genes = list(range(len(reader.names)))
    if reader.reads_calls or _BYTES_PER_VALUE * reader.count_stored_values() <= available_bytes:
        return all_genes
    group = _assign_marker_groups(content)
    rows_by_group = {str(code): content.rows[group == code] for code in np.unique(group[group != NULL])}
    try:
        with Workers() as workers:
            table = compute_marker_table(
                content.adata, content.key, content.tree, rows_by_group, None, workers, with_score=False
            )
    except InputError as error:
        logger.info("The page's genes are in the order of `var`, since no markers were found: %s", error)
        return all_genes
    rank = table.groupby("group").cumcount().to_numpy()
    names = pd.unique(table["gene"].to_numpy(object)[np.argsort(rank, kind="stable")])
    indices = reader.names.get_indexer_for(pd.Index(names, dtype=object))
    return [*indices[indices != NULL].tolist(), *all_genes]
