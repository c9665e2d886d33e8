// Formats numbers, times and task states.

import { renderBadge, h } from "./dom.js";

/** Keyed by the state names of /api/a2a. @type {Record<string, [string, import("./dom.js").Tone]>} */
export const STATES = {
  submitted: ["Queued", "plain"],
  working: ["Working", "busy"],
  "input-required": ["Needs input", "warn"],
  "auth-required": ["Needs sign-in", "warn"],
  completed: ["Completed", "good"],
  failed: ["Failed", "bad"],
  cancelled: ["Canceled", "plain"],
  rejected: ["Rejected", "bad"],
};

/** @param {string} state An A2A 1.0 state name. */
export const normalizeState = (state) =>
  state.replace("TASK_STATE_", "").toLowerCase().replace("_", "-").replace("canceled", "cancelled");

/** @param {string} state */
export const isPaused = (state) => state.endsWith("-required");

/** @param {string} state */
export const isTerminal = (state) => ["completed", "failed", "cancelled", "rejected"].includes(state);

/** @param {string} state */
export const renderStateBadge = (state) => renderBadge(...(STATES[state] ?? [state, "plain"]));

/** @param {number} amount */
export const formatNumber = (amount) =>
  amount.toLocaleString("en", { notation: amount < 100_000 ? "standard" : "compact", maximumFractionDigits: 1 });

/** @type {(amount: number, noun: string) => string} */
export const formatCount = (amount, noun) => `${formatNumber(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {number | null} usd */
export function formatUsd(usd) {
  if (usd === null) return "unknown";
  const digits = usd > 0 && usd < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return usd.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

/** @param {number} ms */
export function formatDuration(ms) {
  if (ms < 999.5) return `${ms < 10 ? Number(ms.toFixed(2)) : Math.round(ms)} ms`;
  if (ms < 60_000) return `${Number((ms / 1000).toFixed(1))} s`;
  const [seconds, minutes] = [Math.floor(ms / 1000), Math.floor(ms / 60_000)];
  return minutes < 60 ? `${minutes} min ${seconds % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 1 << 20 ? `${Math.round(bytes / 1024)} KB` : `${(bytes / (1 << 20)).toFixed(1)} MB`;
}

/** The time of day, with the date unless that is today. @param {string | number} time */
export function renderTime(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const text = isToday
    ? date.toLocaleTimeString()
    : date.toLocaleString(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, text);
}

/** Escapes the characters that hide or reorder text, for content that the operator reviews. @param {string} text */
export const escapeInvisible = (text) =>
  text.replace(
    /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
  );
