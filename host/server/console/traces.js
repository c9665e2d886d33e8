// Renders trace artifacts: reasoning, tool calls, usage and other steps.

import { renderBadge, h } from "./dom.js";
import { formatCount, formatUsd, formatDuration, escapeInvisible } from "./format.js";
import { renderFields, renderVerbatim } from "./parts.js";

/** @import { Child } from "./dom.js" */

const PREVIEW_LENGTH = 200;

/** @type {(title: string, preview: Child, ...body: Child[]) => HTMLDetailsElement} */
function renderStep(title, preview, ...body) {
  const summary = h("summary", {}, h("strong", {}, title), h("span", { class: "gist" }, preview));
  return h("details", { class: "step" }, summary, body);
}

/** @type {(title: string, text: string) => HTMLElement} */
const renderRemark = (title, text) => h("p", { class: "remark" }, h("strong", {}, title), h("span", {}, text));

export class Reasoning {
  #preview = new Text();
  #text = h("p", { class: "plain muted" });
  element = renderStep("Reasoning", this.#preview, this.#text);

  /** @param {string} text */
  append(text) {
    this.#preview.appendData(text.slice(0, PREVIEW_LENGTH - this.#preview.length));
    this.#text.append(text);
  }
}

export class ToolCall {
  #state = renderBadge("Running", "busy");

  /**
   * @param {{toolName: string, arguments?: any}} start
   * @param {string} time
   */
  constructor({ toolName, arguments: input }, time) {
    const texts = Object.values(typeof input === "object" ? (input ?? {}) : [input]).filter(
      (value) => typeof value === "string",
    );
    const preview = escapeInvisible(
      String(input?.command ?? input?.file_path ?? texts[0] ?? "").slice(0, PREVIEW_LENGTH),
    );
    this.startedAt = Date.parse(time);
    this.element = renderStep(
      escapeInvisible(toolName),
      h("code", {}, preview),
      input !== undefined && renderFields(input),
    );
    this.element.firstElementChild?.append(this.#state);
  }

  /** @type {(end: {result: unknown, isError: boolean}, time: string) => void} */
  finish({ result, isError }, time) {
    const elapsed = h("span", { class: "muted" }, formatDuration(Date.parse(time) - this.startedAt));
    this.#state.replaceWith(isError ? renderBadge("Failed", "bad") : elapsed);
    this.element.append(h("div", { class: "result" }, renderFields({ [isError ? "error" : "result"]: result })));
  }

  markUnfinished() {
    this.#state.replaceWith(renderBadge("Unfinished", "plain"));
  }
}

/** @param {any} usage The usage of one model call, or of a task. */
export function formatUsage(usage) {
  const { model, inputTokens, cacheReadTokens, cacheWriteTokens, outputTokens, reasoningTokens, cost } = usage;
  const tokens = inputTokens + cacheReadTokens + cacheWriteTokens + outputTokens + reasoningTokens;
  return [model, formatCount(tokens, "token"), cost === null ? "cost unknown" : formatUsd(cost)]
    .filter(Boolean)
    .join(" · ");
}

/** Any trace but reasoning and tool calls. @type {(name: string, data: any) => HTMLElement | undefined} */
export function renderTrace(name, data) {
  if (name === "trace.lifecycle") return;
  if (name === "trace.usage") return renderRemark("Model call", formatUsage(data));
  if (data.kind === "permission_denied") return renderRemark(`Denied ${data.tool}`, data.message);
  if (data.kind === "auto_answer") {
    const subject = data.interaction?.tool ?? "a request";
    return renderRemark(`${data.accepted ? "Accepted" : "Declined"} ${subject}`, `by the setting ${data.rule}`);
  }
  if (data.kind === "file_change" && Array.isArray(data.changes)) {
    return renderRemark(
      "Changed",
      data.changes.map((/** @type {any} */ change) => escapeInvisible(change.path)).join(", "),
    );
  }
  if (data.kind === "todo_list" && Array.isArray(data.items)) {
    const items = /** @type {{text: string, completed: boolean}[]} */ (data.items);
    const lines = items.map(({ text, completed }) => `${completed ? "☑" : "☐"} ${text}`);
    const completedCount = items.filter((item) => item.completed).length;
    return renderStep(
      "Plan",
      `${completedCount} of ${items.length} done`,
      h("p", { class: "plain" }, lines.join("\n")),
    );
  }
  return renderStep(name, "", renderVerbatim(data));
}
