/** @import * as wire from "a2a-host:plugin/types@0.1.0" */
import { liftJson, lowerText } from "./error.js";

/**
 * Has one of `text`, `raw`, `url` and `data`.
 * @typedef {object} Part
 * @property {string} [text]
 * @property {Uint8Array} [raw]
 * @property {string} [url]
 * @property {any} [data]
 * @property {string} [mediaType]
 * @property {string} [filename]
 * @property {Record<string, any>} [metadata]
 */

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {wire.Role} role
 * @property {Part[]} parts
 * @property {Record<string, any> | undefined} metadata
 * @property {string} text The text parts, joined by newlines.
 * @property {any} data The value of the first data part.
 */

const CONTENT_TAGS = /** @type {const} */ (["text", "raw", "url", "data"]);

/**
 * @param {wire.Message} message
 * @returns {Message}
 */
export function liftMessage({ id, role, parts: wireParts, metadata }) {
  const parts = wireParts.map(liftPart);
  const text = parts.flatMap((part) => part.text ?? []).join("\n");
  return { id, role, parts, metadata: liftJson(metadata), text, data: parts.find((part) => "data" in part)?.data };
}

/**
 * @param {wire.Part} part
 * @returns {Part}
 */
function liftPart({ content: { tag, val }, mediaType, filename, metadata }) {
  return { [tag]: tag === "data" ? JSON.parse(val) : val, mediaType, filename, metadata: liftJson(metadata) };
}

/** @param {(Part | string)[]} parts */
export function lowerParts(parts) {
  return parts.map((part) => lowerPart(typeof part === "string" ? { text: part } : part));
}

/**
 * @param {Part} part
 * @returns {wire.Part}
 */
function lowerPart(part) {
  const [tag, ...others] = CONTENT_TAGS.filter((name) => part[name] !== undefined);
  if (!tag || others.length) throw new TypeError("a part has exactly one of text, raw, url and data");
  const val = part[tag];
  return {
    content:
      tag === "raw"
        ? { tag, val: new Uint8Array(val) }
        : { tag, val: lowerText(tag === "data" ? JSON.stringify(val) : val) },
    mediaType: part.mediaType && lowerText(part.mediaType),
    filename: part.filename && lowerText(part.filename),
    metadata: JSON.stringify(part.metadata),
  };
}
