// A tree as flat arrays in preorder, so that a clade is a contiguous range of nodes and of `cells`.
// A cell's index is its leaf index in the `tree` payload; edits preserve it.

export class Tree {
  /** `length` and `support` describe a node's parent branch; `originalIndex` is its index in the payload, or -1. */
  constructor({ parent, length, support, originalIndex, cell }) {
    const nodeCount = parent.length;
    const size = new Int32Array(nodeCount).fill(1);
    const cellCount = new Int32Array(nodeCount);
    for (let node = nodeCount - 1; node >= 0; node--) {
      if (cell[node] >= 0) cellCount[node] = 1;
      if (node === 0) break;
      size[parent[node]] += size[node];
      cellCount[parent[node]] += cellCount[node];
    }
    const firstCell = new Int32Array(nodeCount);
    const depth = new Float64Array(nodeCount);
    const cells = new Int32Array(cellCount[0]);
    const nodeOfCell = new Int32Array(cellCount[0]);
    for (let node = 0, leafIndex = 0; node < nodeCount; node++) {
      firstCell[node] = leafIndex;
      if (node > 0) depth[node] = depth[parent[node]] + length[node];
      if (cell[node] < 0) continue;
      cells[leafIndex++] = cell[node];
      nodeOfCell[cell[node]] = node;
    }
    Object.assign(this, {
      parent,
      length,
      support,
      originalIndex,
      cell,
      size,
      cellCount,
      firstCell,
      depth,
      cells,
      nodeOfCell,
    });
  }

  static fromChildCounts({ childCount, length, support }) {
    const nodeCount = childCount.length;
    const parent = new Int32Array(nodeCount);
    const originalIndex = new Int32Array(nodeCount);
    const cell = new Int32Array(nodeCount);
    const parentStack = [-1];
    for (let node = 0, leafIndex = 0; node < nodeCount; node++) {
      parent[node] = parentStack.pop();
      originalIndex[node] = node;
      cell[node] = childCount[node] ? -1 : leafIndex++;
      for (let i = 0; i < childCount[node]; i++) parentStack.push(node);
    }
    return new Tree({ parent, length, support, originalIndex, cell });
  }

  getCladeCells(node) {
    return this.cells.subarray(this.firstCell[node], this.firstCell[node] + this.cellCount[node]);
  }

  /** Return the nearest ancestor of `node` that has more cells, or the root. */
  findLargerClade(node) {
    let ancestor = node;
    while (ancestor > 0 && this.cellCount[ancestor] === this.cellCount[node]) ancestor = this.parent[ancestor];
    return ancestor;
  }
}

/** Return a copy of `values` with element `i` at `newIndex[i]`. */
export function permuteValues(values, newIndex) {
  const result = new values.constructor(values.length);
  for (let i = 0; i < values.length; i++) result[newIndex[i]] = values[i];
  return result;
}

export function appendValue(values, last) {
  const result = new values.constructor(values.length + 1);
  result.set(values);
  result[values.length] = last;
  return result;
}

function renumberNodes(nodes, newIndex) {
  const [parent, length, support, originalIndex, cell] = ["parent", "length", "support", "originalIndex", "cell"].map(
    (name) => permuteValues(nodes[name], newIndex),
  );
  for (let node = 1; node < parent.length; node++) parent[node] = newIndex[parent[node]];
  return { tree: new Tree({ parent, length, support, originalIndex, cell }), newIndex };
}

/** Reverse the leaf order of the clade of `node`. Return the new tree and each old node's `newIndex`. */
export function flipClade(tree, node) {
  const { parent, size } = tree;
  const newIndex = parent.map((_, i) => i);
  for (let child = node + 1; child < node + size[node]; child++) {
    const ancestor = parent[child];
    newIndex[child] = newIndex[ancestor] + 1 + (ancestor + size[ancestor]) - (child + size[child]);
  }
  return renumberNodes(tree, newIndex);
}

/** Reroot on a node appended at the midpoint of the parent branch of `node`, preserving the cyclic leaf order. */
export function rerootTree(tree, node) {
  const root = tree.parent.length;
  const nodes = {
    parent: appendValue(tree.parent, -1),
    length: appendValue(tree.length, 0),
    support: appendValue(tree.support, Number.NaN),
    originalIndex: appendValue(tree.originalIndex, -1),
    cell: appendValue(tree.cell, -1),
  };
  const newIndex = new Int32Array(root + 1);
  let nextIndex = 1;
  const assignIndices = (start, end) => {
    for (let i = start; i < end; i++) newIndex[i] = nextIndex++;
  };
  const getSubtreeEnd = (i) => i + tree.size[i];

  assignIndices(node, getSubtreeEnd(node));
  nodes.parent[node] = root;
  nodes.length[node] /= 2;
  const path = [];
  for (let descendant = node; descendant > 0; descendant = tree.parent[descendant]) {
    const ancestor = tree.parent[descendant];
    assignIndices(ancestor, ancestor + 1);
    assignIndices(getSubtreeEnd(descendant), getSubtreeEnd(ancestor));
    nodes.parent[ancestor] = descendant === node ? root : descendant;
    nodes.length[ancestor] = descendant === node ? nodes.length[node] : tree.length[descendant];
    nodes.support[ancestor] = tree.support[descendant];
    path.push(descendant);
  }
  for (const descendant of path.reverse()) assignIndices(tree.parent[descendant] + 1, descendant);
  return renumberNodes(nodes, newIndex);
}
