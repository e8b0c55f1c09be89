// The panel of actions on the selected cells.

import { roundForExport, saveCsv } from "./csv.js";
import { createButton, html } from "./dom.js";
import { formatCells } from "./format.js";

async function saveSelection(state) {
  const { selection } = state;
  const { tree } = state.scene;
  const { names, rows } = await state.readPayload("names");
  const createGetter = ({ codes, categories, payload: { values } }) =>
    codes ? (cell) => categories[codes[cell]] ?? Number.NaN : (cell) => roundForExport(values[cell]);
  const columns = [
    ["cell", (cell) => names[cell]],
    rows && ["row", (cell) => rows[cell]],
    ...state.shownColumns.map((column) => [column.name, createGetter(column)]),
    ["distance_from_root", (cell) => roundForExport(tree.depth[tree.nodeOfCell[cell]])],
  ].filter(Boolean);
  const cells = tree.cells.filter((cell) => selection.mask[cell]);
  const table = Array.from(cells, (cell) => columns.map(([, getValue]) => getValue(cell)));
  saveCsv("selected_cells.csv", [columns.map(([name]) => name), ...table]);
}

function createObsRow(state) {
  const nameInput = html("input", { type: "text", value: "selected", "aria-label": "Column name" });
  const saveToObs = async () => {
    await state.kernel.saveToObs(nameInput.value, state.selection);
    return { notice: `Saved as adata.obs[${JSON.stringify(nameInput.value)}].` };
  };
  const saveButton = createButton("Save to obs", "Write the selection to this column of adata.obs", () =>
    state.runTask("obs", saveToObs),
  );
  return html("div", { class: "sct-row" }, nameInput, saveButton);
}

export function createSelectionPanel(state, treePane) {
  const heading = html("h3");
  const hint = html("p", {}, "Click a branch, a cell or a legend entry, or use the lasso. Hold Shift to add.");
  const rerootButton = createButton("Reroot", "Put the root above the clade that holds the selection", () =>
    state.edit("reroot"),
  );
  const widenButton = createButton("Widen", "Select the next larger clade", () => state.widenSelection());
  const narrowButton = createButton("Narrow", "Undo the last Widen", () => state.select(state.selection.narrower));
  const actions = html(
    "div",
    { class: "sct-row" },
    createButton("Zoom to", "Fill the view with the selection", () => treePane.fitCells(state.selection.mask)),
    widenButton,
    narrowButton,
    createButton("Clear", "Select nothing", () => state.select(null)),
    rerootButton,
    createButton("Flip", "Mirror the clade that holds the selection", () => state.edit("flip")),
    createButton("Save CSV", "Download a table of the selected cells", () =>
      state.runTask("csv", () => saveSelection(state)),
    ),
    ...(state.kernel ? [createObsRow(state)] : []),
  );
  state.watch(["selection"], () => {
    const { selection } = state;
    heading.textContent = selection ? `${formatCells(selection.count)} selected` : "Selection";
    hint.hidden = Boolean(selection);
    actions.hidden = !selection;
    widenButton.disabled = selection?.count === state.cellCount;
    narrowButton.disabled = !selection?.narrower;
    rerootButton.disabled = !selection || state.getSelectedNode() === 0;
  });
  return html("section", { "aria-label": "Selection" }, heading, hint, actions);
}
