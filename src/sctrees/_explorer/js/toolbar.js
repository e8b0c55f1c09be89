// The toolbar. Each control is bound to the state and has no state of its own.

import { createButton, html } from "./dom.js";
import { getGeneLabel } from "./genes.js";
import { savePng, saveSvg } from "./image-export.js";
import { createSearchBox } from "./search.js";

const MAX_LISTED_GENES = 200; // a longer menu is slower than the search box
const LAYOUT_TITLES = { equal_daylight: "Equal daylight", equal_angle: "Equal angle", dendrogram: "Dendrogram" };

function createLabeledControl(text, title, control, ...trailingElements) {
  control.ariaLabel = text;
  const isCheckbox = control.type === "checkbox";
  return html("label", { title }, ...(isCheckbox ? [control, text] : [text, control]), ...trailingElements);
}

function createOptions(choices) {
  return choices.map(({ key, name }) => html("option", { value: key }, name));
}

/** Create a menu bound to `state[field]`, which is a key or an object with a `key`. */
function createMenu(state, field, choices, onSelect) {
  const select = html("select", { onchange: () => onSelect(select.value) }, ...createOptions(choices));
  state.watch([field, "notice"], () => {
    select.value = state[field]?.key ?? state[field] ?? "";
  });
  return select;
}

/** Create a menu of the annotations that `getChoices` returns, and of genes. Of many, it lists those displayed so far. */
function createColumnMenu(state, field, getChoices, onSelect) {
  const { manifest } = state;
  const listsAllGenes = manifest.includedGeneCount <= MAX_LISTED_GENES;
  const geneKeys = new Set(Array.from({ length: listsAllGenes * manifest.includedGeneCount }, (_, i) => `gene/${i}`));
  const select = html("select", { onchange: () => onSelect(select.value) });
  let listedSignature = "";
  state.watch(["annotations", "color", "size", "notice"], () => {
    for (const column of state.shownColumns) if (column.isGene) geneKeys.add(column.key);
    const genes = Array.from(geneKeys, (key) => ({ key, name: getGeneLabel(manifest, Number(key.split("/")[1])) }));
    const choices = [{ key: "", name: "None" }, ...getChoices()];
    const label = listsAllGenes ? "Genes" : "Genes (search for more)";
    const signature = JSON.stringify([choices, genes]);
    if (signature !== listedSignature) {
      listedSignature = signature; // replacing the options would close an open menu
      select.replaceChildren(...createOptions(choices), html("optgroup", { label }, ...createOptions(genes)));
    }
    select.value = state[field]?.key ?? "";
  });
  return select;
}

function createBoundInput(state, attributes, fields, getProperties, onInput) {
  const control = html("input", { ...attributes, oninput: () => onInput(control) });
  state.watch(fields, () => Object.assign(control, getProperties()));
  return control;
}

function createDiskControls(state) {
  const disk = createBoundInput(
    state,
    { type: "checkbox" },
    ["curvature"],
    () => ({ checked: state.curvature > 0 }),
    ({ checked }) => state.set({ curvature: Number(checked) }),
  );
  const curvature = createBoundInput(
    state,
    { type: "range", min: 0.05, max: 1, step: 0.05 },
    ["curvature"],
    () => ({ value: state.curvature, disabled: !state.curvature }),
    ({ valueAsNumber }) => state.set({ curvature: valueAsNumber }),
  );
  return [
    createLabeledControl("Disk", "Magnify the centre and keep the whole tree in view, on the hyperbolic disk", disk),
    createLabeledControl("Curvature", "How strongly the disk squeezes what is far from its centre", curvature),
  ];
}

function createClusterSlider(state) {
  const count = html("output");
  const slider = createBoundInput(
    state,
    { type: "range", min: 1, max: state.manifest.maxClusterCount },
    ["clusterCount"],
    () => ({ value: state.clusterCount }),
    ({ valueAsNumber }) => state.setClusterCount(valueAsNumber),
  );
  state.watch(["color"], () => {
    count.textContent = state.color?.key === "clusters" ? state.clusterCount : "";
  });
  return createLabeledControl("Clusters", "Cut the tree into this many clusters, and colour by them", slider, count);
}

function createCheckbox(state, field, disabled = false) {
  const getProperties = () => ({ checked: state[field], disabled });
  return createBoundInput(state, { type: "checkbox" }, [field], getProperties, ({ checked }) =>
    state.set({ [field]: checked }),
  );
}

function createSupportCheckbox(state) {
  const hasSupport = state.manifest.supportThreshold !== null;
  const title = hasSupport ? "Show which branches the data support" : "No support is stored: run sctrees.tl.support";
  return createLabeledControl("Support", title, createCheckbox(state, "showSupport", !hasSupport));
}

function createLassoButton(state) {
  const lasso = createButton("Lasso", "Select cells by drawing round them", () => state.set({ lasso: !state.lasso }));
  state.watch(["lasso"], () => {
    lasso.ariaPressed = state.lasso;
  });
  return lasso;
}

export function createToolbar(state, panes) {
  const { embeddings, layouts } = state.manifest;
  const layoutChoices = layouts.map((key) => ({ key, name: LAYOUT_TITLES[key] }));
  const layout = createMenu(state, "layout", layoutChoices, (key) => state.setLayout(key));
  const color = createColumnMenu(
    state,
    "color",
    () => [...state.annotations, { key: "clusters", name: "Tree clusters" }],
    (key) => (key === "clusters" ? state.setClusterCount(state.manifest.defaultClusterCount) : state.setColor(key)),
  );
  const getNumericAnnotations = () => state.annotations.filter(({ isNumeric }) => isNumeric);
  const size = createColumnMenu(state, "size", getNumericAnnotations, (key) => state.setSize(key));
  const embedding = createMenu(state, "embedding", [{ key: "", name: "None" }, ...embeddings], (key) =>
    state.setEmbedding(key),
  );
  const createRow = (...controls) => html("div", { class: "sct-row" }, ...controls);
  return html(
    "div",
    { class: "sct-toolbar" },
    createRow(
      createSearchBox(state, panes[0]),
      createLabeledControl("Colour", "Colour the cells by an annotation or a gene", color),
      createLabeledControl("Size", "Size the cells by a number or a gene", size),
      createClusterSlider(state),
      createLabeledControl("Labels", "Write the names of groups on the picture", createCheckbox(state, "showLabels")),
      createSupportCheckbox(state),
    ),
    createRow(
      createLabeledControl("Layout", "Only distances along the branches have meaning", layout),
      ...createDiskControls(state),
      ...(embeddings.length
        ? [createLabeledControl("Embedding", "Show the same cells in an embedding", embedding)]
        : []),
      createLassoButton(state),
      createButton("Reset", "Undo every change to the view", () => state.reset()),
      createButton("PNG", "Save the picture as PNG", () => state.runTask("png", () => savePng(state, panes))),
      createButton("SVG", "Save the picture as SVG", () => state.runTask("svg", () => saveSvg(state, panes))),
    ),
  );
}
