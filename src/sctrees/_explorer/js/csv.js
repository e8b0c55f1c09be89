// CSV export.

import { downloadBlob } from "./dom.js";

function formatCsvField(value) {
  if (typeof value === "number") return Number.isFinite(value) ? String(value) : "";
  // A leading apostrophe prevents formula injection in spreadsheets.
  const text = /^(\s*[=+\-@]|[\t\r])/.test(value) ? `'${value}` : value;
  return `"${text.replaceAll('"', '""')}"`;
}

export function saveCsv(name, rows) {
  const lines = rows.map((row) => `${row.map(formatCsvField).join(",")}\r\n`);
  downloadBlob(name, new Blob(["\uFEFF", lines.join("")], { type: "text/csv" })); // Excel needs the BOM for UTF-8
}

/** Round `value` to the precision of the payloads: an integer from 1000 on, otherwise four significant digits. */
export function roundForExport(value) {
  return Math.abs(value) >= 1000 ? Math.round(value) : Number(value.toPrecision(4));
}
