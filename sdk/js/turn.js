/** @import { Turn as WireTurn } from "a2a-host:plugin/streaming@0.1.0" */
/** @import { Delegated, Interaction, Overrides, Trace, TurnInfo } from "./documents.js" */
/** @import { Part } from "./message.js" */
import { delegate } from "a2a-host:plugin/backends@0.1.0";

import { PluginError, callHost, liftError, lowerText } from "./error.js";
import { liftMessage, lowerParts } from "./message.js";
import { drop, turnState, pollUntil } from "./wait.js";

/** One execution of a task. */
export class Turn {
  #handle;

  /** @param {WireTurn} handle */
  constructor(handle) {
    this.#handle = handle;
    /** The message that started the task. */
    this.message = liftMessage(handle.message());
  }

  /** A later turn may reuse the handle number, and must not receive this turn's output. */
  get #activeHandle() {
    if (turnState.turn !== this.#handle) throw new PluginError("stopped", "the turn is over; await all of its work");
    return this.#handle;
  }

  /** @returns {TurnInfo} */
  get info() {
    return JSON.parse(this.#activeHandle.info());
  }

  /**
   * Returns the messages and answers of the latest `limit` earlier turns, oldest first.
   * @param {number} limit
   * @param {{ unseen?: boolean }} [options] With `unseen`, only the turns since this backend's last `saveState`.
   */
  history(limit, { unseen = false } = {}) {
    return callHost(() => this.#activeHandle.history(unseen ? "unseen" : "all", limit)).map(liftMessage);
  }

  /** Returns the state that this plugin last saved for this backend and conversation. */
  savedState() {
    return callHost(() => this.#activeHandle.savedState());
  }

  /**
   * Saves up to 1 MB of state, and marks this turn and all earlier turns as seen.
   * @param {string} state
   */
  saveState(state) {
    callHost(() => this.#activeHandle.saveState(lowerText(state)));
  }

  /**
   * Appends to the answer, which is the artifact `response`.
   * @param {string} delta
   */
  text(delta) {
    callHost(() => this.#activeHandle.text(lowerText(delta)));
  }

  /**
   * Appends `parts` to the artifact `name`. After a call with `last`, the same name starts a new artifact.
   * @param {string} name
   * @param {(Part | string)[]} parts
   */
  artifact(name, parts, { last = true } = {}) {
    callHost(() => this.#activeHandle.artifact(lowerText(name), lowerParts(parts), last));
  }

  /**
   * Publishes a transient status message, such as a retry notice.
   * @param {string} text
   */
  progress(text) {
    callHost(() => this.#activeHandle.progress(lowerText(text)));
  }

  /** @param {Trace} trace */
  trace(trace) {
    callHost(() => this.#activeHandle.trace(JSON.stringify(trace)));
  }

  /**
   * Sets the final status message, and the result's metadata.
   * @param {(Part | string)[]} parts
   * @param {Record<string, unknown>} [metadata]
   */
  conclude(parts, metadata) {
    callHost(() => this.#activeHandle.conclude(lowerParts(parts), JSON.stringify(metadata)));
  }

  /**
   * Answers with a message instead of a task. The manifest must declare `replies`.
   * @param {(Part | string)[]} parts
   */
  reply(parts) {
    callHost(() => this.#activeHandle.reply(lowerParts(parts)));
  }

  /**
   * Adds one model call to the task's usage, in token counts that do not overlap.
   * @param {string} model
   * @param {{ [count in "input" | "output" | "cacheRead" | "cacheWrite" | "reasoning" | "costUsd"]?: number }} usage
   */
  recordUsage(model, usage) {
    const counts = [usage.input, usage.output, usage.cacheRead, usage.cacheWrite, usage.reasoning];
    const [input, output, cacheRead, cacheWrite, reasoning] = counts.map((count) => BigInt(count ?? 0));
    const { costUsd } = usage;
    const record = { model: lowerText(model), input, output, cacheRead, cacheWrite, reasoning, costUsd };
    this.#activeHandle.recordUsage(record);
  }

  /**
   * Pauses the task until the caller answers. Several requests may be pending, and other work continues meanwhile.
   * @param {Interaction} interaction
   */
  async ask(interaction) {
    const question = callHost(() => this.#activeHandle.ask(JSON.stringify(interaction)));
    const resource = { close: () => turnState.openResources.delete(resource) && drop(question) };
    turnState.openResources.add(resource);
    try {
      const outcome = await pollUntil(() => question.answer());
      if (outcome?.tag !== "ok") throw outcome && liftError(outcome.val);
      return { accepted: outcome.val.accepted, message: liftMessage(outcome.val.message) };
    } finally {
      resource.close();
    }
  }

  /**
   * Runs this turn on another backend, which streams directly to the caller.
   * @param {string} backend
   * @param {Overrides} [overrides]
   * @returns {Delegated}
   */
  delegate(backend, overrides = {}) {
    return JSON.parse(callHost(() => delegate(lowerText(backend), this.#activeHandle, JSON.stringify(overrides))));
  }

  /**
   * Unlike `setTimeout`, throws `stopped` when the task is canceled.
   * @param {number} ms
   */
  async sleep(ms) {
    await pollUntil(() => undefined, { timeoutMs: ms });
  }
}
