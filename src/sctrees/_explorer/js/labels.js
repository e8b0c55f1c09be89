// Labels of internal nodes, such as clones, and of the categories of the color column.
// A label has a `text`, scene coordinates `x` and `y`, a `fill` color, and candidate vertical `rowOffsets`.
// A node's label has a leader line; in a dendrogram, `isInMargin` is set if the line starts at the node's own cells.

import { getLargestCategories } from "./columns.js";
import { fromHex, toHex } from "./format.js";
import { darkenColor } from "./paint.js";

const MAX_NODE_LABELS = 60; // more labels would cover the tree
const MAX_CATEGORY_LABELS = 30;
const LABEL_BIN_SIZE = 36; // pixels
const MIN_CELLS_PER_BIN = 3; // fewer cells are not a group
const MIN_CELLS_FOR_CENTERED_LABEL = 300; // a label cannot occlude this many cells
const ADJACENT_OFFSETS = [-0.8, 0.8, -2, 2]; // label heights
const NODE_OFFSETS = [-1.2, 1.2, -2.3, 2.3, -3.4, 3.4]; // label heights
const CENTERED_OFFSETS = [0, -1, 1]; // label heights
const MIN_FRACTION_PER_BIN = 0.01; // of a category's visible cells, so that outliers get no label

/** Return the labels of the named internal nodes with the largest clades. */
function computeNodeLabels({ tree, x, y, isDendrogram }, names) {
  const nodes = [];
  for (let node = 0; tree && names.size && node < tree.originalIndex.length; node++) {
    if (names.has(tree.originalIndex[node])) nodes.push(node);
  }
  nodes.sort((a, b) => tree.cellCount[b] - tree.cellCount[a]);
  const createLabel = (node) => {
    const label = { text: names.get(tree.originalIndex[node]), x: x[node], y: y[node], fill: "#222", hasLeader: true };
    // In a dendrogram, a node is centered on all its descendants, so it may be level with the cells of another clone.
    const ownNodes = Array.from(tree.getCladeCells(node), (cell) => tree.nodeOfCell[cell]).filter(
      (leaf) => tree.parent[leaf] === node && x[leaf] === x[node],
    );
    const isInMargin = isDendrogram && ownNodes.length > 0;
    return {
      ...label,
      isInMargin,
      ...(isInMargin && { y: y[ownNodes[ownNodes.length >> 1]] }),
      rowOffsets: NODE_OFFSETS,
    };
  };
  return nodes.slice(0, MAX_NODE_LABELS).map(createLabel);
}

/** Label each category at the bin that maximizes count times purity, among those in which it is the majority. */
function computeCategoryLabels(projection, color) {
  if (!color?.codes || color.isGene) return [];
  const { scene, width, height } = projection;
  const columnCount = Math.floor(width / LABEL_BIN_SIZE) + 1;
  const createHistogram = () => new Float64Array(columnCount * (Math.floor(height / LABEL_BIN_SIZE) + 1));
  const total = createHistogram();
  const histograms = [];
  const codes = getLargestCategories(color, MAX_CATEGORY_LABELS).filter((code) => code >= 0);
  for (const code of codes) histograms[code] = { count: createHistogram(), x: createHistogram(), y: createHistogram() };
  scene.nodeOfCell.forEach((node, cell) => {
    if (!projection.intersectsViewport(node, node, 0)) return;
    const bin =
      Math.floor(projection.y[node] / LABEL_BIN_SIZE) * columnCount + Math.floor(projection.x[node] / LABEL_BIN_SIZE);
    const histogram = histograms[color.codes[cell]];
    total[bin]++;
    if (!histogram) return;
    histogram.count[bin]++;
    histogram.x[bin] += scene.x[node];
    histogram.y[bin] += scene.y[node];
  });
  return codes.flatMap((code) => {
    const { count, x, y } = histograms[code];
    const visibleCount = count.reduce((a, b) => a + b);
    const minCount = Math.max(MIN_CELLS_PER_BIN, MIN_FRACTION_PER_BIN * visibleCount);
    const scores = count.map((n, bin) => (n >= minCount && 2 * n > total[bin] ? (n * n) / total[bin] : 0));
    const bestBin = scores.indexOf(Math.max(...scores));
    if (!scores[bestBin]) return [];
    const fill = toHex(darkenColor(fromHex(color.colors[code])));
    const rowOffsets = visibleCount >= MIN_CELLS_FOR_CENTERED_LABEL ? CENTERED_OFFSETS : ADJACENT_OFFSETS;
    return [
      { text: color.getLabel(code), x: x[bestBin] / count[bestBin], y: y[bestBin] / count[bestBin], fill, rowOffsets },
    ];
  });
}

export function computeLabels(projection, { nodeNames, color }) {
  const nodeLabels = computeNodeLabels(projection.scene, nodeNames);
  for (const label of nodeLabels) {
    const code = color?.categories?.indexOf(label.text);
    if (code >= 0) label.fill = toHex(darkenColor(fromHex(color.colors[code])));
  }
  const isNew = (label) => !nodeLabels.some(({ text }) => text === label.text);
  return [...nodeLabels, ...computeCategoryLabels(projection, color).filter(isNew)];
}
