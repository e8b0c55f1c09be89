// The viewer that the notebook and the offline page share.

import { html } from "./dom.js";
import { formatCells, formatNumber } from "./format.js";
import { attachGestures } from "./gestures.js";
import { createLegendPanel } from "./legend.js";
import { createMarkerPanel } from "./marker-panel.js";
import { Pane } from "./pane.js";
import { createPayloadReader } from "./payloads.js";
import { createSelectionPanel } from "./selection-panel.js";
import { State } from "./state.js";
import { createToolbar } from "./toolbar.js";

export const DISCONNECTED_MESSAGE =
  "The kernel has stopped, so selections no longer reach Python. Run the cell of this viewer again.";

function createStatusBar(state) {
  const line = html("div", { class: "sct-status", role: "status" });
  const { excludedCellCount } = state.manifest;
  const cellSummary =
    formatCells(state.cellCount) +
    (excludedCellCount ? `, and ${formatNumber(excludedCellCount)} not on the tree` : "");
  state.watch(["pendingTaskCount", "notice", "lasso", "scene", "isDisconnected"], () => {
    const zoomHint = state.kernel ? "click, then scroll to zoom" : "scroll to zoom";
    const shiftHint = state.scene.isDendrogram ? " (with Shift, sideways)" : "";
    const navigationHint = `Drag to move, ${zoomHint}${shiftHint}, double-click to centre. ◇ is the root.`;
    const help = `${cellSummary}. ${state.lasso ? "Drag a loop round cells to select them." : navigationHint}`;
    const busyMessage = state.kernel ? "Waiting for Python…" : "Working…";
    const notice = state.isDisconnected ? DISCONNECTED_MESSAGE : state.notice;
    line.textContent = notice || (state.pendingTaskCount ? busyMessage : help);
    line.classList.toggle("sct-notice", Boolean(notice));
  });
  return line;
}

/** Bind `pane` to `state.scene`. A flip in a dendrogram, or a change of nonzero curvature, preserves the camera. */
function bindTreePane(state, pane) {
  let previous = {};
  state.watch(["scene", "curvature"], () => {
    const { scene, curvature, layout, edits } = state;
    const hasSameShape =
      scene === previous.scene || (scene.isDendrogram && layout === previous.layout && edits.at(-1)?.kind === "flip");
    pane.setScene(scene, { curvature, keepView: hasSameShape && !curvature === !previous.curvature });
    previous = { scene, curvature, layout };
  });
}

function mountViewer(root, state) {
  const panes = [new Pane(state, "Tree"), new Pane(state, "Embedding")];
  const [treePane, embeddingPane] = panes;
  bindTreePane(state, treePane);
  state.watch(["embedding"], () => embeddingPane.setScene(state.embedding));
  panes.forEach(attachGestures);
  const sidebar = html(
    "div",
    { class: "sct-sidebar" },
    createLegendPanel(state),
    createSelectionPanel(state, treePane),
    createMarkerPanel(state),
  );
  const body = html("div", { class: "sct-body" }, treePane.element, embeddingPane.element, sidebar);
  root.replaceChildren(createToolbar(state, panes), body, createStatusBar(state));
  state.watch(["pendingTaskCount", "lasso", "isDisconnected"], () => {
    root.classList.toggle("sct-disconnected", state.isDisconnected);
    root.ariaBusy = state.pendingTaskCount > 0;
    root.classList.toggle("sct-lasso", state.lasso);
  });
  return () => {
    for (const pane of panes) pane.close();
  };
}

/** Mount the viewer in `root` and return its `state` and `close`. On failure, show the error and return null. */
export async function openViewer(root, fetchSerialized, kernel = null) {
  try {
    const readPayload = createPayloadReader(fetchSerialized);
    const state = new State(await readPayload("manifest"), await readPayload("tree"), readPayload, kernel);
    state.set(await state.loadInitialView());
    return { state, close: mountViewer(root, state) };
  } catch (error) {
    root.replaceChildren(html("p", { class: "sct-error", role: "alert" }, error.message));
    root.ariaBusy = false;
    return null;
  }
}
