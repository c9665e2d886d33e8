// Renders message and artifact parts. This makes no request, and never lets the browser open a file as a page.

import { renderDiff } from "./diff.js";
import { h, renderExternalLink } from "./dom.js";
import { escapeInvisible, formatBytes } from "./format.js";

/** @import { Part } from "./api.js" */

/** Excludes SVG, which can contain scripts. */
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** @param {Part} part */
function getPartBytes({ raw, text }) {
  if (raw === undefined) return new TextEncoder().encode(text);
  const binary = atob(raw);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

/** @type {(blob: Blob, signal: AbortSignal) => string} */
function createObjectUrl(blob, signal) {
  const url = URL.createObjectURL(blob);
  signal.addEventListener("abort", () => URL.revokeObjectURL(url));
  return url;
}

/** @type {(bytes: Uint8Array<ArrayBuffer>, name: string, label: string, signal: AbortSignal) => HTMLElement} */
function renderDownloadLink(bytes, name, label, signal) {
  const href = createObjectUrl(new Blob([bytes], { type: "application/octet-stream" }), signal);
  return h("a", { class: "file", href, download: name }, label);
}

/** @param {unknown} value */
export const renderVerbatim = (value) =>
  h(
    "pre",
    { tabindex: 0 },
    escapeInvisible(typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "")),
  );

/** A tool's input, with each string shown unescaped, as the tool receives it. @param {unknown} input */
export function renderFields(input) {
  if (!input || typeof input !== "object" || Array.isArray(input)) return renderVerbatim(input);
  const pairs = Object.entries(input).flatMap(([name, value]) => [
    h("dt", {}, escapeInvisible(name)),
    h("dd", {}, renderVerbatim(value)),
  ]);
  return h("dl", { class: "fields" }, pairs);
}

/** @type {(part: Part, name: string, signal: AbortSignal) => HTMLElement} */
export function renderPart(part, name, signal) {
  const label = escapeInvisible(part.filename || name);
  if (part.url !== undefined)
    return h("p", { class: "file" }, renderExternalLink(part.url, escapeInvisible(part.filename || part.url)));
  if ("data" in part)
    return h("details", { class: "step" }, h("summary", {}, `${label} (JSON)`), renderVerbatim(part.data));
  if (part.raw === undefined && !part.filename && part.mediaType !== "text/x-diff") {
    return h("p", { class: "plain" }, part.text);
  }
  const bytes = getPartBytes(part);
  const text = part.mediaType === "text/x-diff" ? new TextDecoder().decode(bytes) : "";
  if (text.startsWith("diff --git "))
    return renderDiff(text, renderDownloadLink(bytes, "changes.patch", "Download", signal));
  const link = renderDownloadLink(bytes, label, `${label} · ${formatBytes(bytes.length)}`, signal);
  const type = IMAGE_TYPES.find((imageType) => imageType === part.mediaType);
  return h(
    "figure",
    {},
    type && h("img", { src: createObjectUrl(new Blob([bytes], { type }), signal), alt: label }),
    link,
  );
}
