// A column holds a value for each cell: `codes` into `categories` (-1 where missing), or numbers in `values`.

import { clamp } from "./camera.js";
import { formatNumber } from "./format.js";

const CLIPPED_FRACTION = 0.01; // of a gene's nonzero values, at each end, so that no single cell sets the scale
const CALL_COLORS = { absent: "#8fb8de", present: "#b2182b" };

/** The transformations of a numeric column, by key. `unit` follows the column's name. */
export const SCALES = {
  normalized: {
    name: "Normalised log",
    unit: "normalised log",
    isAvailable: ({ library }) => Boolean(library),
    apply: (value, cell, { library }) => Math.log1p(value && (value * library.medianSize) / library.sizes[cell]),
  },
  log: {
    name: "Log",
    unit: "log1p",
    isAvailable: ({ values, isSignificant }) => !isSignificant && !values.some((value) => value < 0),
    apply: Math.log1p,
  },
  linear: { name: "As stored", unit: "", isAvailable: () => true, apply: (value) => value },
};

/** Return the default limits of the color scale. They are clipped for a gene, and symmetric for fold changes. */
function computeLimits({ isGene, isSignificant }, values, min, max) {
  if (isSignificant) {
    const limit = values.reduce((largest, value, cell) => Math.max(largest, isSignificant[cell] && Math.abs(value)), 0);
    return [-limit || -1, limit || 1];
  }
  const sorted = isGene ? values.filter(Boolean).sort() : [];
  const clippedCount = Math.floor(CLIPPED_FRACTION * sorted.length);
  return clippedCount ? [min && sorted[clippedCount], max && sorted.at(-1 - clippedCount)] : [min, max];
}

/** Create a column from `payload`, with the `scale` if it is available, and with `limits` if they are set. */
export function createNumericColumn(payload, preferredScale = null, limits = null) {
  const scales = Object.keys(SCALES).filter((key) => SCALES[key].isAvailable(payload));
  const scale = scales.includes(preferredScale) ? preferredScale : payload.isCount ? scales[0] : "linear";
  const { apply, unit } = SCALES[scale];
  const values = payload.values.map((value, cell) => apply(value, cell, payload));
  let min = Infinity;
  let max = -Infinity;
  for (const value of values) {
    if (value < min) min = value;
    if (value > max) max = value;
  }
  const [low, high] = limits ?? computeLimits(payload, values, min, max);
  return {
    ...payload,
    ...{ payload, scales, scale, values, min, max, low, high },
    title: unit ? `${payload.name} (${unit})` : payload.name,
    normalize: (cell) => clamp((values[cell] - low) / (high - low || 1), 0, 1),
    formatValue: (cell) => formatNumber(values[cell]),
  };
}

/** Create the categorical column of a mutation, whose `values` are 0, 1, 2 or NaN. */
export function createCallColumn({ values, ...payload }) {
  const codes = Int32Array.from(values, (value) => (Number.isNaN(value) ? -1 : value > 0));
  const categories = Object.keys(CALL_COLORS);
  return createCategoricalColumn({ ...payload, codes, categories, colors: Object.values(CALL_COLORS) });
}

export function createCategoricalColumn(payload) {
  const counts = new Int32Array(payload.categories.length + 1);
  for (const code of payload.codes) counts[code + 1]++;
  const getLabel = (code) => payload.categories[code] ?? "missing";
  const presentCodes = payload.categories.map((_, code) => code).concat(-1);
  return {
    ...payload,
    payload,
    title: payload.name,
    getLabel,
    formatValue: (cell) => getLabel(payload.codes[cell]),
    getCount: (code) => counts[code + 1],
    presentCodes: presentCodes.filter((code) => counts[code + 1]),
  };
}

/**
 * Create the column of `clusterCount` clusters. `merged[clusterCount - 1]` maps each `finest` cluster to one of them.
 * Clusters are numbered by size, as in `tl.cut_tree`, and colored in cut order, so that colors are stable as the count
 * changes.
 */
export function createClusterColumn({ finest, merged, colors }, clusterCount) {
  const clusterOfCell = Int32Array.from(finest).map((cluster) => merged[clusterCount - 1][cluster]);
  const sizes = new Int32Array(clusterCount);
  for (const cluster of clusterOfCell) sizes[cluster]++;
  const bySize = [...sizes.keys()].sort((a, b) => sizes[b] - sizes[a]);
  const sizeRank = sizes.map((_, cluster) => bySize.indexOf(cluster));
  return createCategoricalColumn({
    name: "cluster",
    codes: clusterOfCell.map((cluster) => sizeRank[cluster]),
    categories: bySize.map((_, i) => String(i)),
    colors: bySize.map((cluster) => colors[cluster]),
  });
}

/** Return the codes of the `maxCount` largest categories of `column`, in category order. */
export function getLargestCategories(column, maxCount) {
  const largestCodes = new Set(
    column.presentCodes.toSorted((a, b) => column.getCount(b) - column.getCount(a)).slice(0, maxCount),
  );
  return column.presentCodes.filter((code) => largestCodes.has(code));
}
