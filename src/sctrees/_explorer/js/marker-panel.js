// The panel that defines two groups of cells and lists their marker genes.

import { roundForExport, saveCsv } from "./csv.js";
import { createButton, html } from "./dom.js";
import { formatCells } from "./format.js";
import { getGeneLabel } from "./genes.js";
import { findMarkers } from "./markers.js";

const MAX_GENES_PER_GROUP = 8;

function createGeneList(state, title, ranked) {
  const createRow = ({ gene, effect }) => {
    const index = state.manifest.genes.indexOf(gene);
    const label = index < 0 ? gene : getGeneLabel(state.manifest, index);
    const onclick = () => state.setColor(`gene/${index}`);
    const attributes = { type: "button", class: "sct-entry", title: `Colour by ${label}`, onclick };
    const entry = html(
      "button",
      attributes,
      html("span", {}, label),
      html("small", {}, effect.toFixed(1 + (Math.abs(effect) < 1))),
    );
    entry.disabled = index < 0;
    return entry;
  };
  const rows = ranked.slice(0, MAX_GENES_PER_GROUP).map(createRow);
  return html("div", { role: "group", "aria-label": title }, html("h4", {}, title), ...rows);
}

function describeGroup({ label, count }) {
  return [label, formatCells(count)].filter(Boolean).join(": ");
}

function createMarkerTable(state, { ranked, effectName, groups: [a, b] }) {
  const higherInA = ranked.filter((row) => row.rankScore > 0);
  const higherInB = ranked.filter((row) => row.rankScore < 0).reverse();
  const effect = effectName === "difference" ? "Difference" : "Log2 fold change";
  const explanation = `${effect} of A (${describeGroup(a)}) over B (${describeGroup(b)}).`;
  return [
    html(
      "div",
      { class: "sct-columns" },
      createGeneList(state, "Higher in A", higherInA),
      createGeneList(state, "Higher in B", higherInB),
    ),
    html("p", {}, explanation),
  ];
}

export function createMarkerPanel(state) {
  const table = html("div");
  const createGroupRow = (letter, field, placeholder) => {
    const setButton = createButton(`Set ${letter}`, `Take the selection as group ${letter}`, () =>
      state.set({ [field]: state.selection, markers: null }),
    );
    const text = html("span");
    const clearButton = createButton("×", `Clear group ${letter}`, () => state.set({ [field]: null, markers: null }));
    state.watch(["selection", field], () => {
      const group = state[field];
      setButton.disabled = !state.selection;
      clearButton.hidden = !group;
      text.textContent = group ? describeGroup(group) : placeholder;
    });
    return html("div", { class: "sct-row sct-group" }, setButton, text, clearButton);
  };
  const computeMarkers = async () => ({
    markers: await findMarkers(state, state.groupA ?? state.selection, state.groupB),
  });
  const findButton = createButton("Find markers", "Rank the genes that tell A from B", () =>
    state.runTask("markers", computeMarkers),
  );
  const saveButton = createButton("Save scores", "Download every gene's score", () =>
    saveCsv("markers.csv", [
      ["gene", "rank_score", state.markers.effectName, "auc"],
      ...state.markers.ranked.map((row) => [row.gene, ...[row.rankScore, row.effect, row.auc].map(roundForExport)]),
    ]),
  );
  state.watch(["selection", "groupA"], () => {
    findButton.disabled = !state.groupA && !state.selection;
  });
  state.watch(["markers"], () => {
    table.replaceChildren(...(state.markers ? createMarkerTable(state, state.markers) : []));
    saveButton.hidden = !state.markers;
    // In a short window the table would be out of view. `scrollIntoView` would also scroll the notebook.
    if (state.markers) {
      const sidebar = table.closest(".sct-sidebar");
      sidebar.scrollTop = sidebar.scrollHeight;
    }
  });
  const rows = [createGroupRow("A", "groupA", "the selection"), createGroupRow("B", "groupB", "all other cells")];
  const panel = html(
    "section",
    { "aria-label": "Markers" },
    html("h3", {}, "Marker genes"),
    ...rows,
    html("div", { class: "sct-row" }, findButton, saveButton),
    table,
  );
  panel.hidden = !state.manifest.includedGeneCount;
  return panel;
}
