// The projection from scene coordinates to pixels: v / (1 + sqrt(1 + curvature |v|^2)), with v = zoom (position -
// focus).
// Curvature 1 is the hyperbolic disk inscribed in the pane; 0 is Euclidean. The vertex shader applies the same formula.

const PADDING = 24; // pixels between a fitted scene and the border of the pane
const NAME_MARGIN = 90; // pixels reserved for the leaf names of a dendrogram
const DISK_EXTENT = 5; // |v| at the boundary of a scene that is fitted to the disk
const MAX_POINTER_RADIUS = 0.92; // fraction of the disk radius; the inverse projection diverges at 1
const ZOOM_RANGE = [0.2, 1e6]; // multiples of the zoom that fits the whole scene

export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

export class Camera {
  width = 1;
  height = 1;
  curvature = 0;
  focusX = 0;
  focusY = 0;
  zoomX = 1;
  zoomY = 1;
  /** The output of the last `project` call, stored here to avoid an allocation per node. */
  x = 0;
  y = 0;
  #initialFit = null;

  get radius() {
    return Math.max(Math.min(this.width, this.height) / 2 - 6, 1);
  }

  project(x, y) {
    const vx = this.zoomX * (x - this.focusX);
    const vy = this.zoomY * (y - this.focusY);
    const scale = this.radius / (1 + Math.sqrt(1 + this.curvature * (vx * vx + vy * vy)));
    this.x = this.width / 2 + vx * scale;
    this.y = this.height / 2 - vy * scale;
    return this;
  }

  /** Return the scene coordinates of `pixel`, relative to the focus. */
  unprojectOffset(pixel) {
    const ux = (pixel.x - this.width / 2) / this.radius;
    const uy = (this.height / 2 - pixel.y) / this.radius;
    const diskRadius = Math.sqrt(this.curvature) * Math.hypot(ux, uy);
    const scale =
      (2 * Math.min(1, MAX_POINTER_RADIUS / diskRadius)) / (1 - Math.min(diskRadius, MAX_POINTER_RADIUS) ** 2);
    return { x: (ux * scale) / this.zoomX, y: (uy * scale) / this.zoomY };
  }

  /**
   * Fit the bounding `box` of `scene`; this limits later pans and zooms. The disk is centered on a radial tree's root.
   */
  fitAll(scene, box) {
    const width = box.right - box.left;
    const height = box.top - box.bottom;
    // Expand a degenerate box. The axes of a dendrogram are scaled independently, so each needs a nonzero extent.
    const [growX, growY] = [width, height].map((side) => Number(scene.isDendrogram ? !side : !width && !height));
    const padded = {
      left: box.left - growX,
      right: box.right + growX,
      bottom: box.bottom - growY,
      top: box.top + growY,
    };
    this.#initialFit = null;
    this.fitBox(padded, scene.isDendrogram);
    if (this.curvature && scene.tree && !scene.isDendrogram) [this.focusX, this.focusY] = [scene.x[0], scene.y[0]];
    this.#initialFit = { box: padded, zoomX: this.zoomX, zoomY: this.zoomY };
  }

  /** Fit `box` to the pane; with `stretch`, scale the axes independently. A box without extent is only centered. */
  fitBox(box, stretch) {
    const nameMargin = stretch && !this.curvature ? Math.min(NAME_MARGIN, this.width / 5) : 0;
    const toViewUnits = (pixels) =>
      this.curvature ? 2 * DISK_EXTENT : (2 * Math.max(pixels - 2 * PADDING, 1)) / this.radius;
    let zoomX = toViewUnits(this.width - nameMargin) / (box.right - box.left);
    let zoomY = toViewUnits(this.height) / (box.top - box.bottom);
    if (!stretch) zoomX = zoomY = Math.min(zoomX, zoomY);
    this.#setZoom(Number.isFinite(zoomX) ? zoomX : this.zoomX, Number.isFinite(zoomY) ? zoomY : this.zoomY);
    this.focusX = (box.left + box.right) / 2 + nameMargin / this.radius / this.zoomX;
    this.focusY = (box.bottom + box.top) / 2;
  }

  /** Pan so that the point at pixel `from` moves to pixel `to`. */
  drag(from, to) {
    const start = this.unprojectOffset(from);
    const end = this.unprojectOffset(to);
    this.#translate(start.x - end.x, start.y - end.y);
  }

  /** Zoom with `pixel` as the fixed point. */
  zoomAt(pixel, factorX, factorY) {
    const before = this.unprojectOffset(pixel);
    this.#setZoom(this.zoomX * factorX, this.zoomY * factorY);
    const after = this.unprojectOffset(pixel);
    this.#translate(before.x - after.x, before.y - after.y);
  }

  #setZoom(zoomX, zoomY) {
    const [minFactor, maxFactor] = ZOOM_RANGE;
    const initialFit = this.#initialFit;
    this.zoomX = initialFit ? clamp(zoomX, minFactor * initialFit.zoomX, maxFactor * initialFit.zoomX) : zoomX;
    this.zoomY = initialFit ? clamp(zoomY, minFactor * initialFit.zoomY, maxFactor * initialFit.zoomY) : zoomY;
  }

  /** Translate the focus, clamped so that the scene stays in the viewport. */
  #translate(x, y) {
    const { box } = this.#initialFit;
    const [marginX, marginY] = [0.8 * this.width, 0.8 * this.height].map((pixels) => pixels / this.radius);
    this.focusX = clamp(this.focusX + x, box.left - marginX / this.zoomX, box.right + marginX / this.zoomX);
    this.focusY = clamp(this.focusY + y, box.bottom - marginY / this.zoomY, box.top + marginY / this.zoomY);
  }
}
