// The color and size of each cell and branch, and the draw order of the cells.

import { fromHex } from "./format.js";

const DEFAULT_BRANCH_COLOR = 0x8c8c8c;
export const SUPPORTED_BRANCH_COLOR = 0x111111;
export const UNSUPPORTED_BRANCH_COLOR = 0xf0a8a0;
const UNSCORED_BRANCH_COLOR = 0xd9d9d9;
export const HALO_COLOR = 0xf59be0; // occurs in neither colormap
export const UNCHANGED_COLOR = 0xdddddd; // the center of the diverging colormap
const COLORMAP_SIZE = 256;

function blendWithGray(rgb, gray, weight) {
  const blendChannel = (shift) => Math.round(gray + weight * (((rgb >> shift) & 255) - gray)) << shift;
  return blendChannel(16) | blendChannel(8) | blendChannel(0);
}

function lightenColor(rgb, weight) {
  return blendWithGray(rgb, 255, weight);
}

/** Darken `rgb` so that it is legible as text on white. */
export function darkenColor(rgb) {
  return blendWithGray(rgb, 0, 0.55);
}

/** Return the scale factor of a dot's diameter. Its area is linear in `fraction`, the normalized size value. */
export function computeSizeFactor(fraction) {
  return Math.sqrt(0.3 + 4 * (fraction || 0));
}

/** Counting-sort the cells by `zIndex`. Ties are shuffled, so that no clade occludes another. */
function computeDrawOrder(zIndex) {
  const offsets = new Int32Array(2 * COLORMAP_SIZE + 3);
  for (let cell = 0; cell < zIndex.length; cell++) offsets[zIndex[cell] + 1]++;
  for (let i = 1; i < offsets.length; i++) offsets[i] += offsets[i - 1];
  const order = new Int32Array(zIndex.length);
  const stride = 2 ** 31 - 1; // prime, so the loop visits every cell once
  for (let i = 0, cell = 0; i < zIndex.length; i++, cell = (cell + stride) % zIndex.length) {
    order[offsets[zIndex[cell]]++] = cell;
  }
  return order;
}

export function computeCellPaint({ color, size, highlighted, outlined, manifest, cellCount }) {
  const rgb = new Int32Array(cellCount).fill(fromHex(manifest.defaultColor));
  const zIndex = new Uint16Array(cellCount);
  const palette = color && (color.colors ?? manifest.colormap).map(fromHex);
  const missingColor = fromHex(manifest.missingColor);
  for (let cell = 0; cell < cellCount; cell++) {
    if (color) {
      const paletteIndex = color.codes ? color.codes[cell] : Math.floor(color.normalize(cell) * (COLORMAP_SIZE - 1));
      rgb[cell] = paletteIndex >= 0 ? palette[paletteIndex] : missingColor;
      if (color.isSignificant?.[cell] === 0 && paletteIndex >= 0) rgb[cell] = UNCHANGED_COLOR;
      else if (paletteIndex >= 0) zIndex[cell] = color.codes ? 1 : 1 + paletteIndex;
    }
    if (highlighted?.[cell]) zIndex[cell] += COLORMAP_SIZE + 1;
  }
  const isDimmed = (cell) => highlighted !== null && !highlighted[cell];
  return {
    rgb,
    outlined,
    order: computeDrawOrder(zIndex),
    getColor: (cell) => (isDimmed(cell) ? lightenColor(rgb[cell], 0.22) : rgb[cell]),
    getSize: (cell) => (size ? computeSizeFactor(size.normalize(cell)) : 1),
  };
}

/** Return a function from a node to its branch color. A clade of one category, or one change, has a tint of it. */
export function createBranchPainter({ color, highlighted, showSupport, manifest }, tree, rgb) {
  const { cells, firstCell, cellCount, support } = tree;
  const cumulativeChanges = new Int32Array(cells.length);
  const cumulativeSelected = new Int32Array(cells.length + 1);
  // A cell's group: its category, or the direction of its change, which is NaN, and so unique, if not significant.
  const groups = color?.isSignificant
    ? color.values.map((value, cell) => (color.isSignificant[cell] ? Math.sign(value) : Number.NaN))
    : color?.codes;
  for (let i = 0; i < cells.length; i++) {
    if (groups && i > 0) cumulativeChanges[i] = cumulativeChanges[i - 1] + (groups[cells[i]] !== groups[cells[i - 1]]);
    cumulativeSelected[i + 1] = cumulativeSelected[i] + (highlighted ? highlighted[cells[i]] : 1);
  }
  const getBaseColor = (node, first, end) => {
    if (showSupport && Number.isNaN(support[node])) return UNSCORED_BRANCH_COLOR;
    if (showSupport)
      return support[node] >= Math.fround(manifest.supportThreshold)
        ? SUPPORTED_BRANCH_COLOR
        : UNSUPPORTED_BRANCH_COLOR;
    return groups && !Number.isNaN(groups[cells[first]]) && cumulativeChanges[first] === cumulativeChanges[end - 1]
      ? lightenColor(rgb[cells[first]], 0.6)
      : DEFAULT_BRANCH_COLOR;
  };
  return (node) => {
    const first = firstCell[node];
    const end = firstCell[node] + cellCount[node];
    return lightenColor(getBaseColor(node, first, end), cumulativeSelected[end] > cumulativeSelected[first] ? 1 : 0.3);
  };
}
