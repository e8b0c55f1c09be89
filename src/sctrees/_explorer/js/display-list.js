// A display list holds marks in draw order. The renderer, the image export and picking all read it.
// A mark is a segment with round caps, in scene coordinates relative to `origin`. A cell's dot has zero length.

import { clamp } from "./camera.js";
import { HALO_COLOR } from "./paint.js";

export const MARK_STRIDE = 8; // x0, y0, x1, y1, width in pixels, color, node, padding
const FLATNESS_TOLERANCE = 0.4; // pixels
const MAX_SUBDIVISIONS = 12; // recursion depth; at most 4096 segments per line
const HALO_WIDTH = 3; // pixels
const PICK_TOLERANCE = 5; // pixels between the pointer and a mark that it still picks

function computeSegmentDistance(x, y, x0, y0, x1, y1) {
  const dx = x1 - x0;
  const dy = y1 - y0;
  const t = clamp(((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy || 1), 0, 1);
  return Math.sqrt((x - x0 - t * dx) ** 2 + (y - y0 - t * dy) ** 2);
}

export class DisplayList {
  marks = new Float32Array(1024 * MARK_STRIDE);
  count = 0;
  firstBranchIndex = 0; // the halos of selected cells precede it
  firstDotIndex = 0;

  /**
   * Add each node with `isIncluded[node]` and `isVisible(node, ancestor)`, connected to its nearest included ancestor.
   */
  constructor({ scene, camera, isIncluded, isVisible, paint, dotSize }) {
    this.camera = camera;
    this.origin = { x: camera.focusX, y: camera.focusY }; // preserves float32 precision at high zoom
    const addDots = (cells, padding, getColor) => {
      for (const cell of cells) {
        const node = scene.nodeOfCell[cell];
        if (!isIncluded[node] || !isVisible(node, node) || Number.isNaN(scene.x[node] + scene.y[node])) continue;
        const x = scene.x[node];
        const y = scene.y[node];
        this.#addMark(x, y, x, y, dotSize * paint.getSize(cell) + 2 * padding, getColor(cell), node);
      }
    };
    const outlinedCells = paint.outlined ? paint.order.filter((cell) => paint.outlined[cell]) : [];
    addDots(outlinedCells, HALO_WIDTH, () => HALO_COLOR);
    this.firstBranchIndex = this.count;
    if (scene.tree) this.#addBranches(scene, isIncluded, isVisible, paint.getBranchColor, dotSize);
    this.firstDotIndex = this.count;
    addDots(paint.order, 0, paint.getColor);
  }

  #addBranches({ tree, x, y, isDendrogram }, isIncluded, isVisible, getColor, dotSize) {
    const includedAncestor = new Int32Array(x.length);
    const minWidth = Math.max(dotSize / 7, 0.4);
    for (let node = 1; node < x.length; node++) {
      const parent = tree.parent[node];
      const ancestor = isIncluded[parent] ? parent : includedAncestor[parent];
      includedAncestor[node] = ancestor;
      if (!isIncluded[node] || !tree.cellCount[node] || !isVisible(node, ancestor)) continue;
      const width = minWidth + 2.5 * Math.sqrt((tree.cellCount[node] - 1) / tree.cellCount[0]);
      const cornerY = isDendrogram ? y[node] : y[ancestor];
      const rgb = getColor(node);
      this.#addLine(x[ancestor], y[ancestor], x[ancestor], cornerY, width, rgb, node, MAX_SUBDIVISIONS);
      this.#addLine(x[ancestor], cornerY, x[node], y[node], width, rgb, node, MAX_SUBDIVISIONS);
    }
  }

  /** Add a line, subdivided adaptively because the hyperbolic projection maps it to a curve. */
  #addLine(x0, y0, x1, y1, width, rgb, node, subdivisionsLeft) {
    if (x0 === x1 && y0 === y1) return;
    const { camera } = this;
    if (camera.curvature && subdivisionsLeft) {
      const midX = (x0 + x1) / 2;
      const midY = (y0 + y1) / 2;
      const { x: startX, y: startY } = camera.project(x0, y0);
      const { x: endX, y: endY } = camera.project(x1, y1);
      camera.project(midX, midY);
      const isLong = Math.abs(endX - startX) + Math.abs(endY - startY) > camera.radius / 4;
      if (isLong || computeSegmentDistance(camera.x, camera.y, startX, startY, endX, endY) > FLATNESS_TOLERANCE) {
        this.#addLine(x0, y0, midX, midY, width, rgb, node, subdivisionsLeft - 1);
        this.#addLine(midX, midY, x1, y1, width, rgb, node, subdivisionsLeft - 1);
        return;
      }
    }
    this.#addMark(x0, y0, x1, y1, width, rgb, node);
  }

  #addMark(x0, y0, x1, y1, width, rgb, node) {
    const offset = MARK_STRIDE * this.count++;
    if (offset === this.marks.length) {
      const previousMarks = this.marks;
      this.marks = new Float32Array(2 * offset);
      this.marks.set(previousMarks);
    }
    const { marks, origin } = this;
    marks[offset] = x0 - origin.x;
    marks[offset + 1] = y0 - origin.y;
    marks[offset + 2] = x1 - origin.x;
    marks[offset + 3] = y1 - origin.y;
    marks[offset + 4] = width;
    marks[offset + 5] = rgb;
    marks[offset + 6] = node;
  }

  /** Call `visit(x0, y0, x1, y1, width, rgb, node)` in pixels for the marks from `start` to `end`. */
  forEachMark(start, end, visit) {
    const { marks, origin, camera } = this;
    for (let offset = start * MARK_STRIDE; offset < end * MARK_STRIDE; offset += MARK_STRIDE) {
      const { x, y } = camera.project(marks[offset] + origin.x, marks[offset + 1] + origin.y);
      camera.project(marks[offset + 2] + origin.x, marks[offset + 3] + origin.y);
      visit(x, y, camera.x, camera.y, marks[offset + 4], marks[offset + 5], marks[offset + 6]);
    }
  }

  /**
   * Return the node at a pixel, or -1: the topmost dot that covers it, else the nearest mark within `PICK_TOLERANCE`.
   */
  pickNode({ x, y }) {
    let nearestNode = -1;
    let minScore = PICK_TOLERANCE;
    const createVisitor = (isDot) => (x0, y0, x1, y1, width, _rgb, node) => {
      const distance = computeSegmentDistance(x, y, x0, y0, x1, y1) - width / 2;
      const score = isDot && distance <= 0 ? -Infinity : distance;
      if (score <= minScore) {
        nearestNode = node;
        minScore = score;
      }
    };
    this.forEachMark(this.firstBranchIndex, this.firstDotIndex, createVisitor(false));
    this.forEachMark(this.firstDotIndex, this.count, createVisitor(true));
    return nearestNode;
  }
}
