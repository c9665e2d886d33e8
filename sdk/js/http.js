// Helpers for the responses of fetch.

/** @import { ErrorKind } from "a2a-host:plugin/types@0.1.0" */
import { PluginError } from "./error.js";
import { MAX_LINE_LENGTH, lines, createSizeError } from "./lines.js";

const MAX_MESSAGE_CHARS = 500;
/** @type {[ErrorKind, number[]][]} */
const STATUS_KINDS = [
  ["auth", [401, 403]],
  ["rate-limit", [402, 429]],
  ["rejected", [400, 413, 415, 422]],
];

/**
 * Returns a 2xx response unchanged. For any other, throws an error whose kind corresponds to the status.
 * @param {Response | Promise<Response>} pending
 */
export async function successful(pending) {
  const response = await pending;
  if (response.ok) return response;
  let excerpt = "";
  try {
    for await (const line of lines(response)) if ((excerpt += `${line}\n`).length > MAX_MESSAGE_CHARS) break;
  } catch {
    // A read error is ignored, because the status already identifies the failure.
  }
  excerpt = excerpt.trim().slice(0, MAX_MESSAGE_CHARS);
  const kind = STATUS_KINDS.find(([, statuses]) => statuses.includes(response.status))?.[0] ?? "unavailable";
  const message = `the provider answered HTTP ${response.status}${excerpt && ": "}${excerpt}`;
  throw new PluginError(kind, message, { retryAfterMs: parseRetryAfterMs(response.headers.get("retry-after") ?? "") });
}

/** @param {string} header Seconds, or a date. */
function parseRetryAfterMs(header) {
  const delayMs = /^[\d.]+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  return delayMs >= 0 ? delayMs : undefined;
}

/**
 * Yields the server-sent events in a response body. An incomplete last event is discarded.
 * @param {Response} response
 */
export async function* events(response) {
  let [name, data] = ["", ""];
  for await (const line of lines(response)) {
    const field = line.split(":", 1)[0];
    const value = line.slice(field.length + 1).replace(/^ /, "");
    if (!line) {
      if (data) yield { name, data: data.slice(0, -1) };
      [name, data] = ["", ""];
    } else if (field === "event") {
      name = value;
    } else if (field === "data" && (data += `${value}\n`).length > MAX_LINE_LENGTH) {
      throw createSizeError("an event");
    }
  }
}
