// The tooltip of the cell or clade under the pointer.

import { html } from "./dom.js";
import { formatCells, formatNumber } from "./format.js";

function describeCell({ names, shownColumns, scene }, cell) {
  return [
    names?.[cell] ?? "Cell",
    ...shownColumns.map((column) => `${column.title}: ${column.formatValue(cell)}`),
    `Distance from the root: ${formatNumber(scene.tree.depth[scene.tree.nodeOfCell[cell]])}`,
  ];
}

/** Return lines with the most frequent categories of `column` among `cells`, or with its mean. */
function summarizeColumn(column, cells) {
  if (!column.codes) {
    const finiteValues = Float64Array.from(cells, (cell) => column.values[cell]).filter(Number.isFinite);
    return [`Mean ${column.title}: ${formatNumber(finiteValues.reduce((a, b) => a + b, 0) / finiteValues.length)}`];
  }
  const counts = new Map();
  for (const cell of cells) counts.set(column.codes[cell], (counts.get(column.codes[cell]) ?? 0) + 1);
  const mostFrequent = [...counts].sort((a, b) => b[1] - a[1]).slice(0, 3);
  return mostFrequent.map(
    ([code, count]) => `${column.getLabel(code)}: ${formatNumber((100 * count) / cells.length)}%`,
  );
}

function describeClade({ scene: { tree }, nodeNames, color }, node) {
  return [
    `${nodeNames.get(tree.originalIndex[node]) ?? "Clade"}, ${formatCells(tree.cellCount[node])}`,
    ...(color ? summarizeColumn(color, tree.getCladeCells(node)) : []),
    `Branch length: ${formatNumber(tree.length[node])}`,
    ...(Number.isNaN(tree.support[node]) ? [] : [`Support: ${formatNumber(tree.support[node])}`]),
  ];
}

export class Tooltip {
  element = html("div", { class: "sct-tooltip", role: "tooltip", hidden: "" });
  #pixel = null;
  #frameId = 0;

  constructor(pane) {
    this.pane = pane;
    pane.element.append(this.element);
    pane.state.watch(["names"], () => this.setPointer(this.#pixel));
  }

  /** Update the tooltip for `pixel` in the next frame; null hides it. */
  setPointer(pixel) {
    this.#pixel = pixel;
    this.#frameId ||= requestAnimationFrame(() => {
      this.#frameId = 0;
      this.#update();
    });
  }

  #update() {
    const { detailList, scene, state, camera } = this.pane;
    const node = this.#pixel && detailList ? detailList.pickNode(this.#pixel) : -1;
    this.element.hidden = node < 0;
    if (node < 0) return;
    const cell = scene.tree ? scene.tree.cell[node] : node;
    if (cell >= 0) state.requestNames();
    const [title, ...lines] = cell >= 0 ? describeCell(state, cell) : describeClade(state, node);
    this.element.replaceChildren(html("strong", {}, title), ...lines.map((line) => html("div", {}, line)));
    const { x, y } = this.#pixel;
    const computeOffset = (position, size, limit) =>
      `${Math.max(position + 14 + size > limit ? position - 14 - size : position + 14, 0)}px`;
    this.element.style.left = computeOffset(x, this.element.offsetWidth, camera.width);
    this.element.style.top = computeOffset(y, this.element.offsetHeight, camera.height);
  }
}
