// A selection has a `mask` over the cells, their `count`, and the `node` of the clade that it equals, or -1.
// The selection of a category also has its `label`. An empty selection is null.

function createSelection(mask, node = -1) {
  let count = 0;
  for (let cell = 0; cell < mask.length; cell++) count += mask[cell];
  return count ? { mask, count, node } : null;
}

export function selectWhere(cellCount, predicate) {
  return createSelection(new Uint8Array(cellCount).map((_, cell) => predicate(cell)));
}

export function selectCategory(column, code) {
  const selection = selectWhere(column.codes.length, (cell) => column.codes[cell] === code);
  return selection && { ...selection, label: column.getLabel(code) };
}

export function selectClade(tree, node) {
  const mask = new Uint8Array(tree.cells.length);
  for (const cell of tree.getCladeCells(node)) mask[cell] = 1;
  return createSelection(mask, node);
}

export function unionSelections(a, b) {
  return a && b ? selectWhere(a.mask.length, (cell) => a.mask[cell] | b.mask[cell]) : (a ?? b);
}

/** Return the most recent common ancestor (MRCA) of the selected cells. */
export function findMrca(tree, { mask }) {
  const last = tree.nodeOfCell[tree.cells.findLast((cell) => mask[cell])];
  let node = tree.nodeOfCell[tree.cells.find((cell) => mask[cell])];
  while (node + tree.size[node] <= last) node = tree.parent[node];
  return node;
}

/** Select the cells in the viewport that are inside `polygon`, an array of pixels. */
export function selectInPolygon({ x, y, nodeOfCell }, camera, polygon) {
  // Even-odd rule: a cell is inside if an odd number of edges pass to its left. Edges are indexed by pixel row.
  const edgesByRow = Array.from({ length: Math.ceil(camera.height) }, () => []);
  polygon.forEach((a, i) => {
    const b = polygon.at(i - 1);
    for (let row = Math.floor(Math.min(a.y, b.y)); row < Math.max(a.y, b.y); row++) edgesByRow[row]?.push({ a, b });
  });
  const passesLeft = ({ a, b }) =>
    a.y > camera.y !== b.y > camera.y && a.x + ((camera.y - a.y) / (b.y - a.y)) * (b.x - a.x) < camera.x;
  return selectWhere(nodeOfCell.length, (cell) => {
    camera.project(x[nodeOfCell[cell]], y[nodeOfCell[cell]]);
    if (camera.x < 0 || camera.x > camera.width) return 0;
    return (edgesByRow[Math.floor(camera.y)] ?? []).reduce((parity, edge) => parity ^ passesLeft(edge), 0);
  });
}

/** Pack one bit per cell, like `numpy.packbits` with little bit order. */
export function packBits(mask) {
  const bits = new Uint8Array(Math.ceil(mask.length / 8));
  for (let cell = 0; cell < mask.length; cell++) bits[cell >> 3] |= mask[cell] << (cell & 7);
  return bits;
}

export function selectBits(cellCount, bits) {
  return selectWhere(cellCount, (cell) => (bits[cell >> 3] >> (cell & 7)) & 1);
}
