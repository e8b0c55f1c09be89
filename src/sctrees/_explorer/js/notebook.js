// The anywidget front end. The widget's state holds the payloads of the initial view; the kernel sends the others on
// demand.

import { html } from "./dom.js";
import { deserializePayload } from "./payloads.js";
import { packBits, selectBits } from "./selection.js";
import { DISCONNECTED_MESSAGE, openViewer } from "./viewer.js";

function toBytes(view) {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

/** Sends requests to `widget.py`. */
class KernelConnection {
  isOpen = true;
  #pendingRequests = new Map();

  constructor(model) {
    this.model = model;
    model.on("msg:custom", ({ id, error }, buffers) => {
      if (error) this.#pendingRequests.get(id)?.reject(new Error(error));
      else this.#pendingRequests.get(id)?.resolve(toBytes(buffers[0]));
      this.#pendingRequests.delete(id);
    });
  }

  /** Resolve to the bytes of the response. All views of the widget receive it, so `id` is random. */
  send(request, name, masks = [], id = Math.random()) {
    return new Promise((resolve, reject) => {
      if (!this.isOpen) throw new Error(DISCONNECTED_MESSAGE);
      this.#pendingRequests.set(id, { resolve, reject });
      const buffers = masks.map((mask) => packBits(mask).buffer);
      this.model.send({ id, request, name }, undefined, buffers);
    });
  }

  close() {
    this.isOpen = false;
    for (const { reject } of this.#pendingRequests.values()) reject(new Error(DISCONNECTED_MESSAGE));
  }
}

function synchronizeSelection(connection, state) {
  const { model } = connection;
  const supersededIds = new Set();
  let latestId = null;
  let sharedBits = null; // the selection that the kernel has, or will have after the pending requests
  const getMask = () => state.selection?.mask ?? new Uint8Array(state.cellCount);
  const isShared = () => packBits(getMask()).every((byte, i) => byte === sharedBits[i]);
  const receiveSelection = () => {
    const { bits, requestId } = model.get("selection");
    if (supersededIds.delete(requestId)) return;
    sharedBits = toBytes(bits);
    if (!isShared()) state.select(selectBits(state.cellCount, sharedBits));
  };
  receiveSelection();
  model.on("change:selection", receiveSelection);
  state.watch(["selection"], () => {
    if (isShared()) return;
    if (latestId) supersededIds.add(latestId);
    latestId = Math.random();
    sharedBits = packBits(getMask());
    connection.send("select", "", [getMask()], latestId).catch((error) => state.set({ notice: error.message }));
  });
}

/** Refresh the annotations when a selection is saved, and when the user returns to the viewer from a notebook cell. */
function synchronizeAnnotations(connection, state, root) {
  let isPending = false;
  const refresh = () => state.refreshAnnotations().catch((error) => state.set({ notice: error.message }));
  const refreshUnlessPending = async () => {
    if (isPending) return;
    isPending = true;
    await refresh();
    isPending = false;
  };
  connection.model.on("msg:custom", ({ event }) => event === "annotations" && refresh());
  root.addEventListener("pointerenter", refreshUnlessPending);
  root.addEventListener("focusin", (event) => root.contains(event.relatedTarget) || refreshUnlessPending());
}

async function render({ model, el }) {
  const style = { height: `${model.get("height")}px` };
  // Plain keys are the viewer's, and would otherwise edit the notebook. Shortcuts such as Ctrl+S are the notebook's.
  const onkeydown = (event) => event.ctrlKey || event.metaKey || event.stopPropagation();
  const root = html("div", { class: "sct-explorer", style, "aria-busy": true, onkeydown });
  el.append(root);
  const connection = new KernelConnection(model);
  const initialPayloads = new Map(Object.entries(model.get("_payloads")));
  const fetchSerialized = (key) => {
    const initial = initialPayloads.get(key);
    initialPayloads.delete(key); // a second fetch asks for the current data
    return initial ? toBytes(initial) : connection.send("payload", key);
  };
  const viewer = await openViewer(root, fetchSerialized, {
    markers: (a, b) => connection.send("markers", "", [a.mask, b.mask]).then(deserializePayload),
    listAnnotations: () => connection.send("payload", "annotations").then(deserializePayload),
    saveToObs: (name, { mask }) => connection.send("obs", name, [mask]),
  });
  if (!viewer) return;
  synchronizeSelection(connection, viewer.state);
  synchronizeAnnotations(connection, viewer.state, root);
  // The widget manager clears `comm_live` when the kernel restarts or dies.
  model.on("comm_live_update", () => {
    connection.close();
    viewer.state.set({ isDisconnected: true });
  });
  return viewer.close;
}

export default { render };
