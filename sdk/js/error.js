/** @import { Error as WireError, ErrorKind } from "a2a-host:plugin/types@0.1.0" */

const KINDS = ["rejected", "invalid-config", "denied", "auth", "rate-limit", "unavailable", "stopped", "internal"];
const MAX_RETRY_MS = 2 ** 32 - 1;

/** The error of a host call or a turn. Any other value that a turn throws has the kind `internal`. */
export class PluginError extends Error {
  /**
   * @param {ErrorKind} kind
   * @param {string} message
   * @param {{ retryAfterMs?: number, details?: unknown }} [options] The caller never sees the details.
   */
  constructor(kind, message, { retryAfterMs, details } = {}) {
    if (!KINDS.includes(kind)) throw new TypeError(`${kind} is not a kind of error; the kinds are ${KINDS.join(", ")}`);
    super(message);
    this.kind = kind;
    this.retryAfterMs = retryAfterMs;
    this.details = details;
  }
}

/** @param {WireError} error */
export function liftError({ kind, message, retryAfterMs, details }) {
  return new PluginError(kind, message, { retryAfterMs, details: liftJson(details) });
}

/**
 * @param {unknown} error
 * @returns {WireError}
 */
export function lowerError(error) {
  if (error instanceof PluginError) {
    const { kind, message, retryAfterMs: delayMs, details } = error;
    const retryAfterMs =
      delayMs === undefined ? undefined : Math.trunc(Math.max(0, Math.min(delayMs, MAX_RETRY_MS))) || 0;
    return { kind, message, retryAfterMs, details: JSON.stringify(details) };
  }
  if (!(error instanceof Error)) return { kind: "internal", message: String(error) };
  // fetch reports a refused connection, a missing grant and a truncated body with this one error.
  if (error.message.startsWith("NetworkError")) return { kind: "unavailable", message: "cannot reach the provider" };
  return { kind: "internal", message: `${error}\n${error.stack}` };
}

/** @param {string | undefined} text */
export function liftJson(text) {
  return text === undefined ? undefined : JSON.parse(text);
}

/**
 * The bindings trap on a value of the wrong type.
 * @param {string} text
 */
export function lowerText(text) {
  if (typeof text !== "string") throw new TypeError(`expected a string, not ${typeof text}`);
  return text;
}

/**
 * Calls a host function, and converts its error into a `PluginError`.
 * @template T
 * @param {() => T} callback
 */
export function callHost(callback) {
  try {
    return callback();
  } catch (/** @type {any} */ error) {
    throw error?.payload?.kind ? liftError(error.payload) : error;
  }
}
