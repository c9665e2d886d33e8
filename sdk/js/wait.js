// The engine's event loop supports timers, but has no API for registering a host pollable. `pollUntil` therefore polls,
// and `waitUntilReady` substitutes a pollable for a timer's handle.

/** @import { Turn } from "a2a-host:plugin/streaming@0.1.0" */
import { PluginError } from "./error.js";

/** The poll interval is this fraction of the idle time so far, up to `MAX_POLL_INTERVAL_MS`. */
const POLL_INTERVAL_RATIO = 1 / 16;
const MAX_POLL_INTERVAL_MS = 250;

/** The current turn and its open resources. An instance runs one turn at a time. */
export const turnState = {
  /** @type {Turn | undefined} */
  turn: undefined,
  /** @type {Set<{ close(): void }>} */
  openResources: new Set(),
  /** @type {Set<ReturnType<typeof setTimeout>>} */
  pollTimers: new Set(),
  /** The time of the latest read from or write to a child. */
  lastChildIoTime: 0,
};

/** Closes the turn's open resources, and clears its poll timers so that none fires in a later turn. */
export function endTurn() {
  turnState.pollTimers.forEach((timer) => clearTimeout(timer));
  turnState.pollTimers.clear();
  turnState.openResources.forEach((resource) => resource.close());
  turnState.turn = undefined;
}

/**
 * Drops a resource explicitly, because the host traps if the garbage collector drops a parent before its child.
 * @param {any} resource
 */
export function drop(resource) {
  resource?.[Symbol.dispose ?? Symbol.for("dispose")]();
}

/**
 * Waits without polling, so a stream is not delayed and a replay needs no recorded timers.
 *
 * The engine identifies a timer by its handle number, and the canonical ABI assigns a new handle the most recently
 * freed number. The source's pollable can therefore take the timer's number. The engine then waits for that pollable
 * and closes it.
 * @param {{ subscribe(): { ready(): boolean } }} source
 * @param {AbortSignal} signal Ends the wait immediately.
 * @returns {Promise<void>}
 */
export function waitUntilReady(source, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const pollable = source.subscribe();
    // Dropping through a derived object frees the handle but leaves its number in `pollable`.
    drop(Object.create(pollable));
    const timer = setTimeout(() => resolve(signal.removeEventListener("abort", abort)));
    drop(pollable);
    // Calling a method on the handle unregisters it from the garbage collector.
    source.subscribe().ready();
    const abort = () => (clearTimeout(timer), reject(signal.reason));
    signal.addEventListener("abort", abort);
  });
}

function isCanceled() {
  const canceled = turnState.turn?.canceled();
  const isReady = canceled?.ready();
  drop(canceled);
  return isReady;
}

/**
 * Calls `poll` until it returns a value other than undefined. Returns undefined if `timeoutMs` expires first.
 * @template T
 * @param {() => T | undefined} poll
 * @param {{ timeoutMs?: number, cancelable?: boolean }} [options]
 */
export async function pollUntil(poll, { timeoutMs = Infinity, cancelable = true } = {}) {
  const startTime = performance.now();
  for (;;) {
    const value = poll();
    if (value !== undefined) return value;
    if (cancelable && isCanceled()) throw new PluginError("stopped", "the task was stopped");
    const elapsedMs = performance.now() - startTime;
    if (elapsedMs >= timeoutMs) return undefined;
    const idleMs = Math.max(0, Math.min(elapsedMs, performance.now() - turnState.lastChildIoTime));
    await sleep(Math.ceil(Math.min(idleMs * POLL_INTERVAL_RATIO, MAX_POLL_INTERVAL_MS, timeoutMs - elapsedMs)));
  }
}

/** @param {number} ms */
function sleep(ms) {
  return new Promise((resolve) => {
    const timer = setTimeout(() => resolve(turnState.pollTimers.delete(timer)), ms);
    turnState.pollTimers.add(timer);
  });
}
