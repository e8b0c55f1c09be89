// A scene is the geometry of a pane: a position for each node of the tree, or for each cell of an embedding.
// Python computes the layout; this module applies the user's flip and reroot edits to it.

import { computeRadialLayout } from "./layout.js";
import { appendValue, flipClade, permuteValues, rerootTree } from "./tree.js";

function createTreeScene(tree, x, y, layout) {
  return { tree, x, y, layout, isDendrogram: layout === "dendrogram", nodeOfCell: tree.nodeOfCell };
}

/** Create a dendrogram with the first leaf at the top, as in `pl.tree`. */
export function createDendrogramScene(tree) {
  const y = new Float64Array(tree.depth.length);
  for (let node = 0; node < y.length; node++) y[node] = -tree.firstCell[node] - (tree.cellCount[node] - 1) / 2;
  return createTreeScene(tree, tree.depth, y, "dendrogram");
}

/** Create a radial scene from the angle, in radians, between each branch and its parent branch. */
export function createRadialScene(tree, relativeAngle, layout) {
  const { parent, length } = tree;
  const [angle, x, y] = [0, 1, 2].map(() => new Float64Array(parent.length));
  for (let node = 1; node < parent.length; node++) {
    angle[node] = angle[parent[node]] + relativeAngle[node];
    x[node] = x[parent[node]] + length[node] * Math.cos(angle[node]);
    y[node] = y[parent[node]] + length[node] * Math.sin(angle[node]);
  }
  return createTreeScene(tree, x, y, layout);
}

export function createEmbeddingScene({ x, y }) {
  return { tree: null, x, y, isDendrogram: false, nodeOfCell: new Int32Array(x.length).map((_, i) => i) };
}

/**
 * Return the scene after the edit `{kind: "flip" or "reroot", node}`. Rerooting preserves a radial layout. A flip
 * computes it again, since a mirrored clade would cover its neighbors.
 */
export function applyEdit(scene, { kind, node }) {
  const { tree, newIndex } = (kind === "flip" ? flipClade : rerootTree)(scene.tree, node);
  if (scene.isDendrogram) return createDendrogramScene(tree);
  const insertRoot = (axis) =>
    permuteValues(appendValue(axis, (axis[node] + axis[scene.tree.parent[node]]) / 2), newIndex);
  const [x, y] = kind === "flip" ? computeRadialLayout(tree, scene.layout) : [scene.x, scene.y].map(insertRoot);
  return createTreeScene(tree, x, y, scene.layout);
}

/** Return the bounding box of all nodes, or of the cells in `mask`. */
export function computeBounds({ x, y, nodeOfCell }, mask = null) {
  const box = { left: Infinity, right: -Infinity, bottom: Infinity, top: -Infinity };
  for (let i = 0; i < (mask ?? x).length; i++) {
    const node = mask ? nodeOfCell[i] : i;
    if ((mask && !mask[i]) || !Number.isFinite(x[node] + y[node])) continue;
    box.left = Math.min(box.left, x[node]);
    box.right = Math.max(box.right, x[node]);
    box.bottom = Math.min(box.bottom, y[node]);
    box.top = Math.max(box.top, y[node]);
  }
  return box.left <= box.right ? box : { left: 0, right: 0, bottom: 0, top: 0 };
}
