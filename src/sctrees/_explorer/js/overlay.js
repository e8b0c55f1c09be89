// The SVG overlay of a pane: the disk boundary, the root marker, labels, cell names and the scale bar.

import { clamp } from "./camera.js";
import { svg } from "./dom.js";
import { formatNumber } from "./format.js";

const MIN_NAME_ROW_HEIGHT = 11; // pixels that a dendrogram's row needs to show its cell's name
const LABEL_HEIGHT = 14; // pixels
const BASELINE_OFFSET = 4; // pixels from the middle of a line to its baseline
const CHARACTER_WIDTH = 8; // pixels, on average
const MAX_LABEL_LENGTH = 32; // characters; longer labels are truncated

/** Create text that is vertically centered on `y`. */
export function createText(x, y, text, attributes = {}) {
  // Few renderers outside browsers implement `dominant-baseline`.
  return svg("text", { x, y: y + BASELINE_OFFSET, fill: "#222", ...attributes }, text);
}

function createCircle(x, y, r, stroke, width) {
  return svg("circle", { cx: x, cy: y, r, fill: "none", stroke, "stroke-width": width });
}

function createScaleBar(camera) {
  const unitsPerPixel = 2 / camera.radius / camera.zoomX;
  const power = 10 ** Math.floor(Math.log10(100 * unitsPerPixel));
  const length = [5, 2, 1].map((digit) => digit * power).find((units) => units <= 100 * unitsPerPixel) ?? power;
  const y = camera.height - 10;
  const bar = svg("path", { d: `M12 ${y}h${length / unitsPerPixel}`, stroke: "#222", "stroke-width": 1.5 });
  return [bar, createText(18 + length / unitsPerPixel, y, formatNumber(length), { "font-size": 11 })];
}

export function canShowCellNames(scene, camera) {
  return scene.isDendrogram && !camera.curvature && (camera.radius * camera.zoomY) / 2 >= MIN_NAME_ROW_HEIGHT;
}

function createCellNames({ tree, x, y }, camera, names) {
  const centerRow = -camera.focusY;
  const halfRowCount = camera.height / camera.radius / camera.zoomY;
  const visibleCells = tree.cells.subarray(
    Math.max(Math.ceil(centerRow - halfRowCount), 0),
    Math.max(centerRow + halfRowCount + 1, 0),
  );
  return Array.from(visibleCells, (cell) => {
    camera.project(x[tree.nodeOfCell[cell]], y[tree.nodeOfCell[cell]]);
    return createText(camera.x + 13, camera.y, names[cell], { "font-size": 10 });
  });
}

/** Position `boxes` in one column to the right of their anchors. They keep their order, so no leader lines cross. */
function layOutInMargin(boxes, camera) {
  const capacity = Math.floor(camera.height / LABEL_HEIGHT) - 3;
  const column = boxes.slice(0, capacity).sort((a, b) => a.anchor.y - b.anchor.y);
  const width = Math.max(...column.map(({ halfWidth }) => 2 * halfWidth));
  const elbowX = Math.min(
    Math.max(...column.map(({ anchor }) => anchor.x)) + 6,
    camera.width - width - 2 * LABEL_HEIGHT,
  );
  let previousY = 2 * LABEL_HEIGHT; // below the zoom buttons
  return column.map((box, i) => {
    const y = Math.min(
      Math.max(box.anchor.y, previousY + LABEL_HEIGHT),
      camera.height - (column.length - i) * LABEL_HEIGHT,
    );
    const left = elbowX + 2 * LABEL_HEIGHT;
    previousY = y;
    return { ...box, x: left + box.halfWidth, y, leader: `H${Math.max(elbowX, box.anchor.x)}L${left - 2} ${y}` };
  });
}

/** Return the position of each label: its first row offset that overlaps no earlier label. Omit it if there is none. */
function layOutLabels(labels, camera) {
  const candidates = labels
    .map((label) => {
      const text = label.text.length > MAX_LABEL_LENGTH ? `${label.text.slice(0, MAX_LABEL_LENGTH - 1)}…` : label.text;
      const { x, y } = camera.project(label.x, label.y);
      const isInMargin = label.isInMargin && !camera.curvature;
      return { ...label, text, isInMargin, anchor: { x, y }, halfWidth: (CHARACTER_WIDTH * text.length) / 2 };
    })
    .filter(({ anchor: { x, y } }) => x >= 0 && x <= camera.width && y >= 0 && y <= camera.height);
  const boxes = layOutInMargin(
    candidates.filter((box) => box.isInMargin),
    camera,
  );
  for (const box of candidates.filter((box) => !box.isInMargin)) {
    const { anchor, halfWidth } = box;
    const x = clamp(anchor.x, halfWidth, camera.width - halfWidth);
    const isFree = (y) =>
      boxes.every((p) => Math.abs(p.x - x) > p.halfWidth + halfWidth || Math.abs(p.y - y) >= LABEL_HEIGHT);
    const y = box.rowOffsets.map((row) => anchor.y + row * LABEL_HEIGHT).find(isFree);
    const leader = box.hasLeader && `L${x} ${y - (Math.sign(y - anchor.y) * LABEL_HEIGHT) / 2}`;
    if (y !== undefined) boxes.push({ ...box, x, y, leader });
  }
  return boxes;
}

/** Create the leader lines, halos and texts. A halo is a text of its own, since few renderers implement `paint-order`. */
function createLabels(labels, camera) {
  const boxes = layOutLabels(labels, camera);
  const font = { "font-size": 11, "font-weight": "bold", "text-anchor": "middle" };
  const halo = { fill: "#fff", stroke: "#fff", "stroke-width": 4, "stroke-linejoin": "round", "aria-hidden": true };
  const line = { class: "sct-leader", fill: "none", stroke: "#555", "stroke-width": 0.7, "stroke-dasharray": "1.5 2" };
  const createLeader = ({ anchor, leader }) => svg("path", { ...line, d: `M${anchor.x} ${anchor.y}${leader}` });
  return [
    ...boxes.filter(({ leader }) => leader).map(createLeader),
    ...boxes.map(({ text, x, y }) => createText(x, y, text, { ...font, ...halo })),
    ...boxes.map(({ text, x, y, fill }) => createText(x, y, text, { ...font, class: "sct-label", fill })),
  ];
}

export function createOverlay({ scene, camera, labels, names, outlinedCell }) {
  const projectNode = (node) => camera.project(scene.x[node], scene.y[node]);
  const elements = [];
  if (camera.curvature) {
    elements.push(
      createCircle(camera.width / 2, camera.height / 2, camera.radius / Math.sqrt(camera.curvature), "#ccc", 1),
    );
  }
  if (scene.tree) {
    const { x, y } = projectNode(0);
    elements.push(
      svg("path", { class: "sct-root", d: `M${x} ${y - 5}l5 5l-5 5l-5 -5z`, fill: "#fff", stroke: "#222" }),
    );
    if (!camera.curvature) elements.push(...createScaleBar(camera));
  }
  if (scene.name) elements.push(createText(10, 18, scene.name, { fill: "#5f6670" }));
  elements.push(...createLabels(labels, camera));
  if (names && canShowCellNames(scene, camera)) elements.push(...createCellNames(scene, camera, names));
  if (outlinedCell >= 0) {
    const { x, y } = projectNode(scene.nodeOfCell[outlinedCell]);
    if (Number.isFinite(x + y)) elements.push(createCircle(x, y, 10, "#111", 2));
  }
  return elements;
}
