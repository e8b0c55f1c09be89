// Pointer, wheel and keyboard input on a pane.

import { clamp } from "./camera.js";
import { ZOOM_STEP } from "./pane.js";
import { selectClade, selectInPolygon, selectWhere } from "./selection.js";
import { Tooltip } from "./tooltip.js";

const CLICK_TOLERANCE = 4; // pixels that the pointer may move during a click
// Pixels to pan per key press.
const ARROW_KEY_OFFSETS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

/** Return the selection at `pixel`: the clade of a branch, or all cells at the position of a dot, such as a clone. */
function selectAtPixel(pane, pixel) {
  const node = pane.getDetailList().pickNode(pixel);
  if (node < 0) return null;
  const { tree, x, y, nodeOfCell } = pane.scene;
  if (tree && tree.cell[node] < 0) return selectClade(tree, node);
  return selectWhere(nodeOfCell.length, (cell) => x[nodeOfCell[cell]] === x[node] && y[nodeOfCell[cell]] === y[node]);
}

export function attachGestures(pane) {
  const { element, state } = pane;
  const tooltip = new Tooltip(pane);
  const getPixel = (event) => {
    const { left, top } = element.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };
  const addCanvasListener = (type, handler) =>
    element.addEventListener(type, (event) => event.target === pane.canvas && handler(event), { passive: false });
  // In a notebook, the wheel scrolls the page until the canvas has focus.
  const needsFocus = () => state.kernel && !pane.canvas.matches(":focus");
  let gesture = null;
  let lastGesture = null;
  let selectionBeforeClick = null;

  addCanvasListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    pane.canvas.setPointerCapture(event.pointerId);
    gesture = { pixels: [getPixel(event)], isLasso: state.lasso, isClick: true, acquiresFocus: needsFocus() };
    pane.isDragging = true;
  });

  addCanvasListener("pointermove", (event) => {
    const pixel = getPixel(event);
    tooltip.setPointer(gesture ? null : pixel);
    if (!gesture) return;
    const last = gesture.pixels.at(-1);
    gesture.isClick &&= Math.hypot(pixel.x - last.x, pixel.y - last.y) < CLICK_TOLERANCE;
    if (gesture.isClick) return;
    gesture.pixels.push(pixel);
    if (gesture.isLasso)
      pane.lassoPolygon.setAttribute("points", gesture.pixels.map(({ x, y }) => `${x},${y}`).join(" "));
    else pane.drag(last, pixel);
  });

  addCanvasListener("pointerup", (event) => {
    if (gesture?.isLasso && !gesture.isClick) {
      state.select(selectInPolygon(pane.scene, pane.camera, gesture.pixels), event.shiftKey);
    }
  });

  addCanvasListener("lostpointercapture", () => {
    lastGesture = gesture;
    gesture = null;
    pane.isDragging = false;
    pane.lassoPolygon.removeAttribute("points");
    if (!pane.detailList) pane.redraw();
  });

  addCanvasListener("click", (event) => {
    if (!lastGesture?.isClick || event.detail > 1) return;
    selectionBeforeClick = state.selection;
    const clickedSelection = selectAtPixel(pane, getPixel(event));
    if (clickedSelection || !lastGesture.acquiresFocus) state.select(clickedSelection, event.shiftKey);
  });

  addCanvasListener("dblclick", (event) => {
    state.select(selectionBeforeClick);
    // Near the boundary of the disk one pixel spans a long distance, so a dot under the pointer is centered exactly.
    const pixel = getPixel(event);
    const node = pane.getDetailList().pickNode(pixel);
    const dot = node >= 0 && pane.camera.project(pane.scene.x[node], pane.scene.y[node]);
    if (dot && Math.hypot(dot.x - pixel.x, dot.y - pixel.y) < CLICK_TOLERANCE) pane.centerOn(node);
    else pane.drag(pixel, pane.center);
  });

  element.addEventListener("pointerleave", () => tooltip.setPointer(null));

  addCanvasListener("wheel", (event) => {
    if (needsFocus() && !event.ctrlKey) return;
    event.preventDefault();
    tooltip.setPointer(null);
    const pixels = (event.deltaY || event.deltaX) * (event.deltaMode ? 30 : 1);
    const steps = clamp(pixels / (event.ctrlKey ? 40 : 200), -1, 1);
    pane.zoom(ZOOM_STEP ** -steps, getPixel(event), event.shiftKey);
  });

  addCanvasListener("keydown", (event) => {
    const { key } = event;
    const { center } = pane;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in ARROW_KEY_OFFSETS)
      pane.drag(center, { x: center.x + ARROW_KEY_OFFSETS[key][0], y: center.y + ARROW_KEY_OFFSETS[key][1] });
    else if ("+=-".includes(key)) pane.zoom(key === "-" ? 1 / ZOOM_STEP : ZOOM_STEP);
    else if (key === "Escape") state.select(null);
    else return;
    event.preventDefault();
    event.stopPropagation();
  });
}
