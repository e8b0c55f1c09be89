"""The notebook widget. This module requires anywidget."""

from typing import Any, Protocol

import anywidget
import numpy as np
import traitlets

from sctrees._base.errors import SctreesError
from sctrees._base.types import Bools, Ints
from sctrees._explorer.assets import bundle_script, read_stylesheet
from sctrees._explorer.serialization import Payload, serialize_payload


class Content(Protocol):
    """The widget's interface to the data. Every mask has shape (n_rows,)."""

    n_rows: int
    rows: Ints  # (n_leaves,): the row of each leaf

    def list_initial_keys(self) -> list[str]:
        """Return the keys of the payloads that the initial view needs."""

    def build_payload(self, key: str) -> Payload:
        """Return the payload with this `key`."""

    def compute_markers(self, group_a: Bools, group_b: Bools) -> Payload:
        """Return every gene's marker statistics for `group_a` against `group_b`."""

    def resolve_selection(self, cells: Any) -> Bools:
        """Return the mask of the cells that `cells` specifies."""

    def save_selection(self, name: str, mask: Bools, *, overwrite: bool) -> None:
        """Store `mask` with the data, as the column `name`."""


def _serialize_selection(mask: Bools, explorer: Explorer) -> dict[str, Any]:
    """Return one bit per leaf, and the ID of the viewer's request that made the selection, if any."""
    bits = np.packbits(mask[explorer._content.rows], bitorder="little").tobytes()
    return {"bits": bits, "requestId": explorer._selection_request_id}


def _unpack_mask(bits: Any, explorer: Explorer) -> Bools:
    """Convert a buffer with one bit per leaf to a mask over rows."""
    content = explorer._content
    mask = np.zeros(content.n_rows, bool)
    mask[content.rows] = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(content.rows), bitorder="little")
    return mask


class _Selection(traitlets.TraitType):
    """A trait that accepts any specification of cells, or None, and stores their mask."""

    def validate(self, explorer: Explorer, cells: Any) -> Bools:
        return explorer._content.resolve_selection(cells)


class Explorer(anywidget.AnyWidget):
    """The viewer in a notebook, from :func:`sctrees.pl.explore`.

    Attributes
    ----------
    selection
        A boolean mask of the selected cells, over the rows of `adata`. To select from Python, assign a mask, names,
        a mapping such as `{"cell_type": "B"}`, or None. `observe(callback, "selection")` reports changes.
    """

    _esm = bundle_script("notebook.js")
    _css = read_stylesheet()
    _payloads = traitlets.Dict().tag(sync=True)  # sent with the widget, so the tree renders while the kernel is busy
    height = traitlets.Int().tag(sync=True)
    # Synchronized to the viewer only. The viewer sends requests, since ipywidgets would hold back its second change
    # until the kernel had handled the first, and a queued cell would then read the first.
    selection = _Selection().tag(sync=True, to_json=_serialize_selection)

    def __init__(self, content: Content, height: int) -> None:
        self._content = content
        self._selection_request_id: float | None = None
        payloads = {key: serialize_payload(content.build_payload(key)) for key in content.list_initial_keys()}
        super().__init__(_payloads=payloads, height=height, selection=None)
        self.on_msg(self._respond_to_message)

    def to_obs(self, name: str = "selected", *, overwrite: bool = False) -> None:
        """Write the selection to `adata.obs[name]`, as booleans.

        An earlier selection of that name is replaced; any other column only if `overwrite` is set.
        """
        self._content.save_selection(name, self.selection, overwrite=overwrite)
        self.send({"event": "annotations"})

    def _respond_to_message(self, _widget: object, message: dict[str, Any], buffers: list[Any]) -> None:
        try:
            response = serialize_payload(
                self._dispatch_request(message, [_unpack_mask(bits, self) for bits in buffers])
            )
        except (Exception, KeyboardInterrupt) as error:  # no notebook cell is running, so only the viewer can show it
            self.send({"id": message["id"], "error": str(error) if isinstance(error, SctreesError) else repr(error)})
        else:
            self.send({"id": message["id"]}, [response])

    def _dispatch_request(self, message: dict[str, Any], masks: list[Bools]) -> Payload:
        match message["request"]:
            case "markers":
                return self._content.compute_markers(*masks)
            case "obs":
                self._content.save_selection(message["name"], masks[0], overwrite=False)
                self.send({"event": "annotations"})
            case "select":
                self._selection_request_id = message["id"]
                try:
                    self.selection = masks[0]
                finally:
                    self._selection_request_id = None
            case _:
                return self._content.build_payload(message["name"])
        return {}
