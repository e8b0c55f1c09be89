// The entry point of the offline page, whose document embeds every payload as base64.

import { openViewer } from "./viewer.js";

function readEmbeddedPayload(key) {
  const element = document.getElementById(key);
  if (!element) throw new Error("This file is incomplete. Ask for it to be sent again.");
  const text = atob(element.textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

openViewer(document.querySelector(".sct-explorer"), readEmbeddedPayload);
