// The search box for genes, annotations, categories and cells.

import { html } from "./dom.js";
import { getGeneLabel } from "./genes.js";
import { selectCategory, selectWhere } from "./selection.js";

const MAX_MATCHES_PER_KIND = 5;

/** Return the indices of the best matches in `names`: exact matches, then prefix matches, then substring matches. */
function findBestMatches(names, query) {
  const tiers = [[], [], []];
  const pattern = new RegExp(query.replace(/[^\w\s]/g, "\\$&"), "i");
  for (let i = 0; i < names.length; i++) {
    const offset = names[i].search(pattern);
    const tier = tiers[offset > 0 ? 2 : Number(names[i].length > query.length)];
    if (offset >= 0 && tier.length < MAX_MATCHES_PER_KIND) tier.push(i);
  }
  return tiers.flatMap((indices, tier) => indices.map((index) => ({ index, tier }))).slice(0, MAX_MATCHES_PER_KIND);
}

/** Search the names of the genes and their aliases in `var`. */
function searchGenes(state, query) {
  const { manifest } = state;
  const matches = [manifest.genes, ...manifest.geneSymbols, ...manifest.geneIdentifiers]
    .flatMap((names) => findBestMatches(names, query))
    .sort((a, b) => a.tier - b.tier)
    .filter(({ index }, i, all) => all.findIndex((other) => other.index === index) === i);
  const kind = manifest.genesAreCalls ? "mutation" : "gene";
  return matches.slice(0, MAX_MATCHES_PER_KIND).map(({ index, tier }) => ({
    kind: index < manifest.includedGeneCount ? kind : "not in this page",
    tier,
    name: getGeneLabel(manifest, index),
    activate: () => state.setColor(`gene/${index}`),
  }));
}

function searchAll(state, treePane, query) {
  const { annotations, color, cellCount } = state;
  const showCell = (cell) => {
    state.select(selectWhere(cellCount, (other) => other === cell));
    treePane.centerOn(state.scene.nodeOfCell[cell]);
  };
  const kinds = [
    ["annotation", annotations.map(({ name }) => name), (i) => state.setColor(annotations[i].key)],
    [color?.name, color?.categories ?? [], (i) => state.select(selectCategory(color, i))],
    ["cell", state.names ?? [], showCell],
  ];
  const matches = kinds.flatMap(([kind, names, activate]) =>
    findBestMatches(names, query).map(({ index, tier }) => ({
      kind,
      tier,
      name: names[index],
      activate: () => activate(index),
    })),
  );
  return [...searchGenes(state, query), ...matches].sort((a, b) => a.tier - b.tier);
}

export function createSearchBox(state, treePane) {
  const list = html("div", { class: "sct-matches", role: "listbox", hidden: "" });
  const input = html("input", { type: "search", placeholder: "Find a gene or cell", "aria-label": "Search" });
  const emptyMessage = state.kernel
    ? "Nothing found."
    : "Nothing found. To add an annotation or a gene of the data, write the page again with obs= or genes=.";
  let matches = [];
  let activeIndex = 0;

  const chooseMatch = (match) => {
    input.value = "";
    updateMatches();
    match?.activate();
  };
  const renderMatches = () => {
    const createOption = (match, i) => {
      const attributes = { class: "sct-entry", role: "option", "aria-selected": i === activeIndex };
      const onmousedown = () => chooseMatch(match);
      return html("div", { ...attributes, onmousedown }, html("span", {}, match.name), html("small", {}, match.kind));
    };
    list.replaceChildren(...(matches.length ? matches.map(createOption) : [html("p", {}, emptyMessage)]));
  };
  const updateMatches = () => {
    const query = input.value.trim();
    matches = query ? searchAll(state, treePane, query) : [];
    activeIndex = 0;
    list.hidden = !query;
    renderMatches();
  };

  input.addEventListener("input", updateMatches);
  input.addEventListener("focus", () => state.requestNames());
  input.addEventListener("blur", () => chooseMatch(null));
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Enter") chooseMatch(matches[activeIndex]);
    if (!step || !matches.length) return;
    event.preventDefault();
    activeIndex = (activeIndex + step + matches.length) % matches.length;
    renderMatches();
  });
  state.watch(["names"], updateMatches);
  return html("div", { class: "sct-search" }, input, list);
}
