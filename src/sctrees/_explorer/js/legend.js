// The legend, as sections that both the sidebar and the image export render.

import { getLargestCategories, SCALES } from "./columns.js";
import { roundForExport } from "./csv.js";
import { html } from "./dom.js";
import { formatNumber, toHex } from "./format.js";
import {
  computeSizeFactor,
  HALO_COLOR,
  SUPPORTED_BRANCH_COLOR,
  UNCHANGED_COLOR,
  UNSUPPORTED_BRANCH_COLOR,
} from "./paint.js";
import { selectCategory } from "./selection.js";

const MAX_LEGEND_ENTRIES = 300; // bounds the number of DOM elements
const DOT_SWATCH = [10, 10]; // width and height in pixels
const LINE_SWATCH = [14, 3];

function buildColorSection({ color, manifest }, maxCount) {
  const { title } = color;
  if (!color.codes) {
    const { low, high, min, max } = color;
    const labels = [(min < low ? "≤ " : "") + formatNumber(low), (max > high ? "≥ " : "") + formatNumber(high)];
    const unchanged = { label: "not significant", color: toHex(UNCHANGED_COLOR), swatch: DOT_SWATCH };
    const scale = { colors: color.colors ?? manifest.colormap, labels };
    return { title, scale, entries: color.isSignificant ? [unchanged] : [] };
  }
  const entries = getLargestCategories(color, maxCount).map((code) => ({
    code,
    label: color.getLabel(code),
    color: color.colors[code] ?? manifest.missingColor,
    swatch: DOT_SWATCH,
  }));
  const omittedCount = color.presentCodes.length - entries.length;
  return {
    title,
    entries: omittedCount
      ? [...entries, { label: `and ${formatNumber(omittedCount)} smaller`, color: "#fff", swatch: DOT_SWATCH }]
      : entries,
  };
}

/** Return sections with a `title`, `entries` and an optional color `scale`, for up to `maxCount` categories. */
export function buildLegendSections(state, maxCount) {
  const { color, size, showSupport, manifest } = state;
  const buildSizeEntry = (value, fraction) => ({
    label: formatNumber(value),
    color: "#777",
    swatch: DOT_SWATCH.map((side) => 0.7 * side * computeSizeFactor(fraction)),
  });
  const supportEntries = [
    { label: `${manifest.supportThreshold} or more`, color: toHex(SUPPORTED_BRANCH_COLOR), swatch: LINE_SWATCH },
    { label: "less", color: toHex(UNSUPPORTED_BRANCH_COLOR), swatch: LINE_SWATCH },
  ];
  const shortSections = [
    size && { title: `Size: ${size.title}`, entries: [buildSizeEntry(size.low, 0), buildSizeEntry(size.high, 1)] },
    showSupport && { title: "Branch support", entries: supportEntries },
  ];
  const colors = color && buildColorSection(state, maxCount);
  if (state.outlined) colors.entries.push({ label: "selected", color: toHex(HALO_COLOR), swatch: DOT_SWATCH });
  // A category list goes last, because it can be long enough to hide what follows.
  return (color?.codes ? [...shortSections, colors] : [colors, ...shortSections]).filter(Boolean);
}

function createEntryRow(state, { code, label, color, swatch: [width, height] }) {
  const style = { background: color, width: `${width}px`, height: `${height}px` };
  const children = [html("span", { class: "sct-swatch" }, html("i", { style })), html("span", {}, label)];
  if (code === undefined) return html("div", { class: "sct-entry" }, ...children);
  const column = state.color;
  const onclick = (event) => {
    const category = selectCategory(column, code);
    const isSelected = state.selection?.mask.every((selected, cell) => selected === category.mask[cell]);
    state.select(isSelected ? null : category, event.shiftKey);
  };
  const count = html("small", {}, formatNumber(column.getCount(code)));
  return html(
    "button",
    { type: "button", class: "sct-entry", title: `Highlight ${label}`, onclick },
    ...children,
    count,
  );
}

/** Create the color bar, with controls for its limits and its transformation. */
function createScaleRows(state, { colors }) {
  const { low, high, scale, scales } = state.color;
  const setLimits = () => {
    const limits = inputs.map((input) => input.valueAsNumber);
    if (limits[0] < limits[1]) state.setColorScale(scale, limits);
  };
  const inputs = Object.entries({ "Scale minimum": low, "Scale maximum": high }).map(([name, limit]) =>
    html("input", {
      type: "number",
      step: "any",
      value: roundForExport(limit),
      "aria-label": name,
      title: name,
      onchange: setLimits,
    }),
  );
  const options = scales.map((key) => html("option", { value: key }, SCALES[key].name));
  const menu = html("select", { "aria-label": "Scale", onchange: () => state.setColorScale(menu.value) }, ...options);
  menu.value = scale;
  return [
    html("div", { class: "sct-scale", style: { background: `linear-gradient(to right, ${colors})` } }),
    html("div", { class: "sct-scale-limits" }, inputs[0], menu, inputs[1]),
  ];
}

export function createLegendPanel(state) {
  const panel = html("section", { class: "sct-legend", "aria-label": "Legend" });
  let shown = [];
  state.watch(["color", "size", "showSupport", "selection"], () => {
    const current = [state.color, state.size, state.showSupport, Boolean(state.outlined)];
    if (current.every((value, i) => value === shown[i])) return; // preserves the focus
    shown = current;
    const rows = buildLegendSections(state, MAX_LEGEND_ENTRIES).flatMap(({ title, scale, entries }) => [
      html("h3", {}, title),
      ...(scale ? createScaleRows(state, scale) : []),
      ...entries.map((entry) => createEntryRow(state, entry)),
    ]);
    const focusedName = panel.querySelector(":focus")?.ariaLabel;
    panel.replaceChildren(...rows);
    if (focusedName) panel.querySelector(`[aria-label="${focusedName}"]`)?.focus();
  });
  return panel;
}
