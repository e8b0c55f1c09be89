// DOM construction. Strings always become text nodes, so a label is never parsed as markup.

const DOWNLOAD_URL_LIFETIME = 60_000; // milliseconds; the browser reads the blob asynchronously

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function createButton(text, title, onclick) {
  return html("button", { type: "button", title, onclick }, text);
}

export function downloadBlob(name, blob) {
  const href = URL.createObjectURL(blob);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_LIFETIME);
}
