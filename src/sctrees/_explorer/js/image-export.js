// Export of the panes and the legend as SVG or PNG.

import { downloadBlob, html, svg } from "./dom.js";
import { toHex } from "./format.js";
import { buildLegendSections } from "./legend.js";
import { createText } from "./overlay.js";

const ROW_HEIGHT = 17; // pixels
const FONT = { "font-family": "Helvetica, Arial, sans-serif", "font-size": 12 };
// ImageMagick strokes in black by default, and resets the style in a nested SVG.
const SVG_DEFAULTS = { ...FONT, stroke: "none" };
const MAX_LEGEND_COLUMNS = 8;
const SCALE_WIDTH = 128; // pixels
const PNG_SCALE = 3; // image pixels per CSS pixel, about 300 dpi

function createPaneGroup(pane, left) {
  const displayList = pane.getDetailList();
  const roundPixels = (pixels) => Math.round(100 * pixels) / 100;
  const paths = new Map();
  displayList.forEachMark(displayList.firstBranchIndex, displayList.firstDotIndex, (x0, y0, x1, y1, width, rgb) => {
    const style = `${toHex(rgb)} ${width.toFixed(1)}`;
    paths.set(
      style,
      `${paths.get(style) ?? ""}M${roundPixels(x0)} ${roundPixels(y0)}L${roundPixels(x1)} ${roundPixels(y1)}`,
    );
  });
  const branches = svg("g", { class: "branches", fill: "none", "stroke-linecap": "round" });
  for (const [style, d] of paths) {
    const [stroke, width] = style.split(" ");
    branches.append(svg("path", { d, stroke, "stroke-width": width }));
  }
  const createDots = (name, start, end) => {
    const group = svg("g", { class: name });
    displayList.forEachMark(start, end, (x, y, _x, _y, width, rgb) => {
      const [cx, cy, r] = [x, y, width / 2].map(roundPixels);
      group.append(svg("circle", { cx, cy, r, fill: toHex(rgb) }));
    });
    return group;
  };
  const halos = createDots("selection", 0, displayList.firstBranchIndex);
  const cells = createDots("cells", displayList.firstDotIndex, displayList.count);
  const { width, height } = pane.camera;
  return svg(
    "svg",
    { x: left, width, height, ...SVG_DEFAULTS },
    halos,
    branches,
    cells,
    ...pane.createOverlayElements(),
  );
}

/** Return the elements of each row of the legend, centered on y = 0. */
function createLegendRows(state, maxCategoryCount) {
  const createScaleRows = ({ colors, labels }) => [
    colors.map((fill, i) => svg("rect", { x: (i * SCALE_WIDTH) / colors.length, y: -6, width: 1, height: 12, fill })),
    [createText(0, 0, labels[0]), createText(SCALE_WIDTH, 0, labels[1], { "text-anchor": "end" })],
  ];
  const createEntryRow = ({ label, color, swatch: [width, height] }) => [
    svg("rect", { x: 7 - width / 2, y: -height / 2, width, height, rx: height / 2, fill: color }),
    createText(19, 0, label),
  ];
  return buildLegendSections(state, maxCategoryCount).flatMap(({ title, scale, entries }) => [
    [createText(0, 0, title, { "font-weight": "bold" })],
    ...(scale ? createScaleRows(scale) : []),
    ...entries.map(createEntryRow),
  ]);
}

function measureColumnWidth(column) {
  const context = html("canvas").getContext("2d");
  context.font = `bold ${FONT["font-size"]}px ${FONT["font-family"]}`;
  const widths = Array.from(column.querySelectorAll("text"), (text) => context.measureText(text.textContent).width);
  return Math.ceil(Math.min(Math.max(SCALE_WIDTH - 18, ...widths) + 40, 600));
}

/** Append the legend to `root`, in as many columns as its rows need at this `height`. Return its right edge. */
function appendLegend(root, state, left, height) {
  const rowsPerColumn = Math.max(Math.floor(height / ROW_HEIGHT) - 1, 1);
  const rows = createLegendRows(state, MAX_LEGEND_COLUMNS * rowsPerColumn);
  const placeRow = (row, i) => svg("g", { transform: `translate(0 ${(i + 1) * ROW_HEIGHT})` }, ...row);
  let right = left;
  while (rows.length) {
    const attributes = { class: "legend", transform: `translate(${right + 12} 0)` };
    const column = svg("g", attributes, ...rows.splice(0, rowsPerColumn).map(placeRow));
    root.append(column);
    right += measureColumnWidth(column);
  }
  return right;
}

function createSvgBlob(state, panes) {
  const root = svg("svg", SVG_DEFAULTS);
  let width = 0;
  let height = 0;
  for (const pane of panes.filter(({ scene }) => scene)) {
    root.append(createPaneGroup(pane, width));
    width += pane.camera.width;
    height = Math.max(height, pane.camera.height);
  }
  width = appendLegend(root, state, width, height);
  root.prepend(svg("rect", { width, height, fill: "#fff" }));
  for (const [name, value] of Object.entries({ width, height, viewBox: `0 0 ${width} ${height}` })) {
    root.setAttribute(name, value);
  }
  // XML cannot represent control characters, which a label may contain.
  const text = new XMLSerializer().serializeToString(root).replace(/[\p{Cc}\uFFFE\uFFFF]/gu, " ");
  return new Blob([text], { type: "image/svg+xml" });
}

export function saveSvg(state, panes) {
  downloadBlob(`${state.manifest.title}.svg`, createSvgBlob(state, panes));
}

export async function savePng(state, panes) {
  const image = html("img", { src: URL.createObjectURL(createSvgBlob(state, panes)) });
  await image.decode();
  const canvas = html("canvas", { width: PNG_SCALE * image.width, height: PNG_SCALE * image.height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  downloadBlob(`${state.manifest.title}.png`, await new Promise((resolve) => canvas.toBlob(resolve)));
}
