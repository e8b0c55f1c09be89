// A viewport on the tree or an embedding: its camera, its canvas and its frame scheduling.

import { Camera, clamp } from "./camera.js";
import { DisplayList } from "./display-list.js";
import { createButton, html, svg } from "./dom.js";
import { computeLabels } from "./labels.js";
import { Projection } from "./level-of-detail.js";
import { canShowCellNames, createOverlay } from "./overlay.js";
import { createBranchPainter } from "./paint.js";
import { Renderer } from "./renderer.js";
import { computeBounds } from "./scene.js";

const IDLE_DELAY = 150; // milliseconds without camera movement before full detail is drawn
const DOT_MARGIN = 12; // pixels; a dot centered this far outside the viewport may still overlap it
export const ZOOM_STEP = 1.6; // zoom factor per button or key press

export class Pane {
  camera = new Camera();
  scene = null;
  /** The full-detail display list of this view; null while the camera moves. */
  detailList = null;
  /** Full detail is not rebuilt while the pointer is down. */
  isDragging = false;
  #previewList = null;
  #labels = [];
  #renderer = null;
  #isFitted = true;
  #isStale = true;
  #frameId = 0;
  #idleTimerId = 0;

  constructor(state, name) {
    this.state = state;
    this.canvas = html("canvas", { tabindex: 0, role: "img", "aria-label": name });
    this.overlay = svg("g");
    this.lassoPolygon = svg("polygon", { class: "sct-lasso-polygon" });
    const zoomButtons = html(
      "div",
      { class: "sct-zoom" },
      createButton("+", "Zoom in", () => this.zoom(ZOOM_STEP)),
      createButton("−", "Zoom out", () => this.zoom(1 / ZOOM_STEP)),
      createButton("Fit", "Show everything", () => this.fitAll()),
    );
    const layers = [this.canvas, svg("svg", {}, this.overlay, this.lassoPolygon), zoomButtons];
    this.element = html("div", { class: "sct-pane", role: "group", "aria-label": `${name} pane` }, ...layers);
    this.resizeObserver = new ResizeObserver(([{ contentRect }]) => this.#resize(contentRect));
    this.resizeObserver.observe(this.element);
    // A browser evicts the oldest WebGL contexts when a notebook has many. Create a new one under the pointer.
    this.element.addEventListener("pointermove", () => this.#renderer?.gl.isContextLost() && this.#replaceCanvas());
    state.watch(["paint", "showSupport", "showLabels"], () => this.redraw());
    state.watch(["names"], () => this.scene && canShowCellNames(this.scene, this.camera) && this.#requestFrame());
  }

  get center() {
    return { x: this.camera.width / 2, y: this.camera.height / 2 };
  }

  setScene(scene, { curvature = 0, keepView = false } = {}) {
    this.scene = scene;
    this.camera.curvature = curvature;
    this.element.hidden = !scene;
    if (!scene) return;
    this.#renderer ??= new Renderer(this.canvas);
    if (keepView) this.redraw();
    else this.fitAll();
  }

  fitAll() {
    this.#isFitted = true;
    this.camera.fitAll(this.scene, computeBounds(this.scene));
    this.redraw();
  }

  fitCells(mask) {
    const box = computeBounds(this.scene, mask);
    const { tree, isDendrogram } = this.scene;
    if (isDendrogram) box.left = tree.depth[Math.max(tree.parent[this.state.getSelectedNode()], 0)];
    this.#isFitted = false;
    this.camera.fitBox(box, isDendrogram);
    this.redraw();
  }

  centerOn(node) {
    Object.assign(this.camera, { focusX: this.scene.x[node], focusY: this.scene.y[node] });
    this.handleCameraMove();
  }

  /** Zoom by `factor`. A flat dendrogram zooms along the leaf axis only, or the depth axis if `isHorizontal`. */
  zoom(factor, pixel = this.center, isHorizontal = false) {
    const isSingleAxis = this.scene.isDendrogram && !this.camera.curvature;
    this.camera.zoomAt(pixel, isSingleAxis && !isHorizontal ? 1 : factor, isSingleAxis && isHorizontal ? 1 : factor);
    this.handleCameraMove();
  }

  drag(from, to) {
    this.camera.drag(from, to);
    this.handleCameraMove();
  }

  /** Draw the preview under the new camera now, and full detail after `IDLE_DELAY`. */
  handleCameraMove() {
    this.#isFitted = false;
    this.detailList = null;
    this.#requestFrame();
    clearTimeout(this.#idleTimerId);
    this.#idleTimerId = setTimeout(() => this.isDragging || this.redraw(), IDLE_DELAY);
  }

  redraw() {
    if (!this.scene) return;
    clearTimeout(this.#idleTimerId);
    this.#isStale = true;
    this.detailList = null;
    this.#requestFrame();
  }

  /** Return the full-detail display list, building it first if necessary. */
  getDetailList() {
    if (!this.detailList) this.#rebuild();
    return this.detailList;
  }

  createOverlayElements() {
    const { selection, names } = this.state;
    const outlinedCell = selection?.count === 1 ? selection.mask.indexOf(1) : -1;
    return createOverlay({ scene: this.scene, camera: this.camera, labels: this.#labels, names, outlinedCell });
  }

  close() {
    this.resizeObserver.disconnect();
    this.scene = null;
    if (this.#renderer?.gl.isContextLost() === false)
      this.#renderer.gl.getExtension("WEBGL_lose_context").loseContext();
  }

  #replaceCanvas() {
    const lostCanvas = this.canvas;
    this.canvas = lostCanvas.cloneNode();
    lostCanvas.replaceWith(this.canvas);
    this.#renderer = new Renderer(this.canvas);
    this.redraw();
  }

  #resize({ width, height }) {
    if (!width || !height) return;
    Object.assign(this.camera, { width, height });
    if (this.scene && this.#isFitted) this.fitAll();
    else this.redraw();
  }

  #requestFrame() {
    this.element.ariaBusy = true;
    this.#frameId ||= requestAnimationFrame(() => {
      this.#frameId = 0;
      if (this.scene && this.camera.width > 1) this.#draw();
      if (!this.scene) this.element.ariaBusy = false;
    });
  }

  #draw() {
    if (this.#isStale) this.#rebuild();
    this.#renderer.draw(this.detailList ?? this.#previewList);
    this.overlay.replaceChildren(...this.createOverlayElements());
    if (canShowCellNames(this.scene, this.camera)) this.state.requestNames();
    this.element.ariaBusy = !this.detailList;
  }

  #rebuild() {
    const { scene, camera, state } = this;
    const projection = new Projection(scene, camera);
    const paint = {
      ...state.paint,
      getBranchColor: scene.tree && createBranchPainter(state, scene.tree, state.paint.rgb),
    };
    const dotSize = clamp((0.8 * camera.radius) / Math.sqrt(projection.countVisibleCells()), 2, 9);
    const buildList = (isIncluded, isVisible) =>
      new DisplayList({ scene, camera, isIncluded, isVisible, paint, dotSize });
    this.#previewList = buildList(projection.selectPreviewNodes(), () => true);
    this.detailList = buildList(projection.selectDetailNodes(paint.order), (a, b) =>
      projection.intersectsViewport(a, b, DOT_MARGIN),
    );
    this.#labels = state.showLabels ? computeLabels(projection, state) : [];
    this.#renderer.upload(this.#previewList, this.detailList);
    this.#isStale = false;
  }
}
