// Conversion of numbers and colors to and from text.

export function formatNumber(value) {
  if (!Number.isFinite(value)) return "missing";
  if (Math.abs(value) >= 1000 || Number.isInteger(value)) return Math.round(value).toLocaleString("en");
  return String(Number(value.toPrecision(3)));
}

export function formatCells(count) {
  return `${formatNumber(count)} ${count === 1 ? "cell" : "cells"}`;
}

export function toHex(rgb) {
  return `#${rgb.toString(16).padStart(6, "0")}`;
}

export function fromHex(hex) {
  return Number.parseInt(hex.slice(1, 7), 16);
}
