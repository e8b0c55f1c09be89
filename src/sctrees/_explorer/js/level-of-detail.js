// Level of detail: select the nodes to draw, so that the cost of a frame is independent of the tree size.

const PREVIEW_NODE_BUDGET = 16_000; // nodes sampled from the whole scene, and as many near the viewport
const DETAIL_NODE_BUDGET = 250_000; // nodes drawn when the camera is idle
const OCCLUSION_BIN_SIZE = 2; // pixels; the default dot diameter is at least this
const GOLDEN_RATIO_CONJUGATE = (Math.sqrt(5) - 1) / 2; // its multiples modulo 1 are a low-discrepancy sequence

const rankCache = new WeakMap();

/**
 * Return a rank in [0, 1] for each node. The nodes up to any rank are a uniform sample of the cells, with the internal
 * nodes that connect them: an internal node has the rank at which its second child subtree enters the sample.
 */
function getSamplingRanks(scene) {
  if (rankCache.has(scene)) return rankCache.get(scene);
  const { tree, nodeOfCell } = scene;
  const rank = new Float32Array(scene.x.length).fill(1);
  for (let cell = 0; cell < nodeOfCell.length; cell++) rank[nodeOfCell[cell]] = (cell * GOLDEN_RATIO_CONJUGATE) % 1;
  if (tree) {
    const minRank = rank.slice();
    for (let node = rank.length - 1; node > 0; node--) {
      const ancestor = tree.parent[node];
      rank[ancestor] = Math.min(rank[ancestor], Math.max(minRank[ancestor], minRank[node]));
      minRank[ancestor] = Math.min(minRank[ancestor], minRank[node]);
    }
    rank[0] = 0;
  }
  rankCache.set(scene, rank);
  return rank;
}

/** The pixel coordinates of the nodes of a scene under one camera. */
export class Projection {
  constructor(scene, camera) {
    const x = new Float32Array(scene.x.length);
    const y = new Float32Array(scene.x.length);
    for (let node = 0; node < x.length; node++) {
      camera.project(scene.x[node], scene.y[node]);
      x[node] = camera.x;
      y[node] = camera.y;
    }
    Object.assign(this, { scene, x, y, width: camera.width, height: camera.height });
  }

  /** Return whether the bounding box of nodes `a` and `b` is within `margin` pixels of the viewport. */
  intersectsViewport(a, b, margin) {
    const { x, y } = this;
    return (
      Math.max(x[a], x[b]) >= -margin &&
      Math.min(x[a], x[b]) <= this.width + margin &&
      Math.max(y[a], y[b]) >= -margin &&
      Math.min(y[a], y[b]) <= this.height + margin
    );
  }

  countVisibleCells() {
    let count = 0;
    for (const node of this.scene.nodeOfCell) count += this.intersectsViewport(node, node, 0);
    return count;
  }

  /** Return the mask and the count of the endpoints of the branches within `margin` pixels of the viewport. */
  #findNearbyNodes(margin) {
    const isNear = new Uint8Array(this.x.length);
    const parent = this.scene.tree?.parent;
    for (let node = 0; node < isNear.length; node++) {
      const ancestor = parent && node ? parent[node] : node;
      if (this.intersectsViewport(node, ancestor, margin)) isNear[node] = isNear[ancestor] = 1;
    }
    let count = 0;
    for (let node = 0; node < isNear.length; node++) count += isNear[node];
    return { isNear, count };
  }

  /** Return the mask of nodes to draw during a pan or zoom: a sample of the scene that is denser near the viewport. */
  selectPreviewNodes() {
    const rank = getSamplingRanks(this.scene);
    const { isNear, count } = this.#findNearbyNodes(Math.max(this.width, this.height) / 2);
    const maxRanks = [PREVIEW_NODE_BUDGET / rank.length, PREVIEW_NODE_BUDGET / count];
    for (let node = 0; node < isNear.length; node++) isNear[node] = rank[node] <= maxRanks[isNear[node]];
    return isNear;
  }

  /**
   * Return the mask of nodes to draw when the camera is idle: all, if the visible ones fit the budget; otherwise a
   * sample, and the topmost cell of each bin in the draw `order`.
   */
  selectDetailNodes(order) {
    const { isNear: isIncluded, count } = this.#findNearbyNodes(0);
    if (count <= DETAIL_NODE_BUDGET) return isIncluded.fill(1);
    const { tree, nodeOfCell } = this.scene;
    const rank = getSamplingRanks(this.scene);
    for (let node = 0; node < isIncluded.length; node++)
      isIncluded[node] = rank[node] <= DETAIL_NODE_BUDGET / 2 / count;
    const columnCount = Math.floor(this.width / OCCLUSION_BIN_SIZE) + 1;
    const isOccupied = new Uint8Array(columnCount * (Math.floor(this.height / OCCLUSION_BIN_SIZE) + 1));
    for (let i = order.length - 1; i >= 0; i--) {
      const node = nodeOfCell[order[i]];
      const bin =
        Math.floor(this.y[node] / OCCLUSION_BIN_SIZE) * columnCount + Math.floor(this.x[node] / OCCLUSION_BIN_SIZE);
      if (!this.intersectsViewport(node, node, 0) || isOccupied[bin]) continue;
      isOccupied[bin] = isIncluded[node] = 1;
      if (tree && node) isIncluded[tree.parent[node]] = 1;
    }
    return isIncluded;
  }
}
