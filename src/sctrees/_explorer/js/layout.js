// The radial layouts of a tree whose leaf order the user has changed. `sctrees._tree.layout` computes the initial ones.

import { permuteValues } from "./tree.js";

const DAYLIGHT_ITERATIONS = 3;
const DAYLIGHT_NODE_VISITS = 2e6; // the budget of one iteration, in which each pivot visits every node
const FULL_TURN = 2 * Math.PI;

/** Contract the branches of length 0. Return the `parent`, `size` and `length` of the rest, and each node's `index`. */
function contractEmptyBranches(tree) {
  const index = new Int32Array(tree.parent.length);
  const parent = [-1];
  const length = [0];
  for (let node = 1; node < index.length; node++) {
    index[node] = tree.length[node] > 0 ? parent.length : index[tree.parent[node]];
    if (!(tree.length[node] > 0)) continue;
    parent.push(index[tree.parent[node]]);
    length.push(tree.length[node]);
  }
  const size = new Int32Array(parent.length).fill(1);
  const tipCount = new Int32Array(parent.length);
  for (let node = parent.length - 1; node > 0; node--) {
    tipCount[node] ||= 1;
    size[parent[node]] += size[node];
    tipCount[parent[node]] += tipCount[node];
  }
  return { parent, length, size, tipCount, index };
}

/** Reverse the children of the nodes at odd levels, so that the side clades of a ladder lie on both of its sides. */
function alternateChildren(tree) {
  const { parent, size } = tree;
  const newIndex = new Int32Array(parent.length);
  const isReversed = new Uint8Array(parent.length);
  for (let node = 1; node < parent.length; node++) {
    const ancestor = parent[node];
    const offset = isReversed[ancestor] ? 1 + ancestor + size[ancestor] - node - size[node] : node - ancestor;
    newIndex[node] = newIndex[ancestor] + offset;
    isReversed[node] = 1 - isReversed[ancestor];
  }
  return {
    parent: permuteValues(parent, newIndex).map((node) => newIndex[node] ?? -1),
    length: permuteValues(tree.length, newIndex),
    size: permuteValues(size, newIndex),
    tipCount: permuteValues(tree.tipCount, newIndex),
    index: tree.index.map((node) => newIndex[node]),
  };
}

function listChildren({ size }, node) {
  const children = [];
  for (let child = node + 1; child < node + size[node]; child += size[child]) children.push(child);
  return children;
}

/** Rotate the subtrees below `pivot` until the angular gaps around it are equal, unless there is no gap. */
function equalizeDaylight(tree, x, y, pivot) {
  const { parent, size } = tree;
  const getDirection = (node) => Math.atan2(y[node] - y[pivot], x[node] - x[pivot]);
  const offsets = new Float64Array(x.length);
  // Return the sector that the nodes of `ranges` subtend: the full circle if a branch passes behind the pivot.
  const computeSector = (neighbor, ...ranges) => {
    const direction = getDirection(neighbor);
    let low = 0;
    let high = 0;
    for (const [start, end] of ranges) {
      for (let node = start; node < end; node++) {
        offsets[node] = ((getDirection(node) - direction + 3 * Math.PI) % FULL_TURN) - Math.PI;
        low = Math.min(low, offsets[node]);
        high = Math.max(high, offsets[node]);
        if (node && Math.abs(offsets[node] - offsets[parent[node]]) >= Math.PI) return { start: 0, width: FULL_TURN };
      }
    }
    return { start: direction + low, width: high - low };
  };
  const children = listChildren(tree, pivot);
  const sectors = children.map((child) => computeSector(child, [child, child + size[child]]));
  const rest = pivot
    ? computeSector(parent[pivot], [0, pivot], [pivot + size[pivot], x.length])
    : { start: 0, width: 0 };
  const gap =
    sectors.reduce((free, { width }) => free - width, FULL_TURN - rest.width) / (children.length + (pivot > 0));
  if (gap <= 0) return;
  let boundary = rest.start + rest.width;
  children.forEach((child, i) => {
    const rotation = boundary + gap - sectors[i].start;
    const cos = Math.cos(rotation);
    const sin = Math.sin(rotation);
    boundary += gap + sectors[i].width;
    for (let node = child; node < child + size[child]; node++) {
      const dx = x[node] - x[pivot];
      const dy = y[node] - y[pivot];
      x[node] = x[pivot] + dx * cos - dy * sin;
      y[node] = y[pivot] + dx * sin + dy * cos;
    }
  });
}

/** Return the forks with the most tips outside their largest child, in preorder. */
function selectPivots(tree) {
  const { parent, tipCount } = tree;
  const otherTipCount = tipCount.slice();
  for (let node = 1; node < parent.length; node++) {
    otherTipCount[parent[node]] = Math.min(otherTipCount[parent[node]], tipCount[parent[node]] - tipCount[node]);
  }
  const forks = [...parent.keys()].filter((node) => tree.size[node] > 1 && otherTipCount[node]);
  forks.sort((a, b) => otherTipCount[b] - otherTipCount[a]);
  return forks.slice(0, Math.ceil(DAYLIGHT_NODE_VISITS / parent.length)).sort((a, b) => a - b);
}

/** Return `[x, y]` for the `layout` "equal_angle" or "equal_daylight". */
export function computeRadialLayout(fullTree, layout) {
  const contracted = contractEmptyBranches(fullTree);
  const tree = layout === "equal_daylight" ? alternateChildren(contracted) : contracted;
  const { parent, length, size, tipCount } = tree;
  const x = new Float64Array(parent.length);
  const y = new Float64Array(parent.length);
  for (let node = 1, precedingTipCount = 0; node < x.length; node++) {
    const angle = (FULL_TURN * (precedingTipCount + tipCount[node] / 2)) / tipCount[0];
    x[node] = x[parent[node]] + length[node] * Math.cos(angle);
    y[node] = y[parent[node]] + length[node] * Math.sin(angle);
    precedingTipCount += size[node] === 1;
  }
  const pivots = layout === "equal_daylight" ? selectPivots(tree) : [];
  for (let i = 0; i < DAYLIGHT_ITERATIONS; i++) for (const pivot of pivots) equalizeDaylight(tree, x, y, pivot);
  return [x, y].map((axis) => Float64Array.from(tree.index, (node) => axis[node]));
}
