// Renders one task's events in order. The chat has one timeline for each turn.

import { fetchJson, readEvents, followTask, poll, sendMessage, getTaskUrl } from "./api.js";
import { setChildren, h, createErrorBox } from "./dom.js";
import { formatDuration, isTerminal, isPaused, renderStateBadge, normalizeState } from "./format.js";
import { Prose } from "./markdown.js";
import { renderPart } from "./parts.js";
import { InputRequestView } from "./question.js";
import { Reasoning, ToolCall, renderTrace, formatUsage } from "./traces.js";

/** @import { Agent, Artifact, Message, Part, Status, StreamUpdate } from "./api.js" */

const TRACE_EXTENSION = "urn:x-a2a:trace:v1";
const USAGE_POLL_MS = 2000;

/** @type {(parts: Part[], signal: AbortSignal) => HTMLElement} */
const renderUserMessage = (parts, signal) =>
  h(
    "div",
    { class: "sent" },
    parts.map((part) => renderPart(part, "Attachment", signal)),
  );

export class Timeline {
  state = "submitted";
  /** @type {any} */
  usage;
  elapsedMs = 0;
  /** Called when the state or the usage has changed. */
  onChange = () => {};

  #entries = h("ol", { class: "entries" });
  #status = h("span", { class: "row", role: "status" });
  #errorBox = createErrorBox();
  footer = h("footer", { class: "row muted" }, this.#status);
  element = h("article", { class: "timeline" }, this.#entries, this.#errorBox.element, this.footer);

  #agent;
  #task;
  #signal;
  #url;
  #startedAt = 0;
  #progress = "";
  #hasAnswer = false;
  /** The last entry, if the next chunk of the same kind is appended to it. @type {Prose | Reasoning | undefined} */
  #streamingEntry;
  /** @type {Map<string, ToolCall>} */
  #runningTools = new Map();
  /** @type {Map<string, HTMLElement>} */
  #artifacts = new Map();
  /** @type {InputRequestView | undefined} */
  #inputRequest;
  /** @type {Message[]} */
  #history = [];
  #replyLookups = Promise.resolve();

  /**
   * @param {Agent} agent
   * @param {{id: string, contextId: string, caller: string}} task
   * @param {AbortSignal} signal
   */
  constructor(agent, task, signal) {
    this.#agent = agent;
    this.#task = task;
    this.#signal = signal;
    this.#url = getTaskUrl(agent, task.id);
  }

  /** Returns when the task has ended, or the operator has left the view. */
  async follow() {
    const usagePolling = new AbortController();
    const refreshUsage = async () => {
      if (this.state !== "working" && !isPaused(this.state)) return;
      const { usage } = await fetchJson(`${this.#url}/usage`, { signal: usagePolling.signal });
      if (!usage || isTerminal(this.state) || usage.llmCalls === this.usage?.llmCalls) return;
      this.usage = usage;
      this.#renderStatus();
    };
    // The stream reports a lost connection, and its last event has the usage too.
    poll(usagePolling.signal, USAGE_POLL_MS, refreshUsage, () => {});
    await followTask(this.#url, this.#signal, (update) => this.#applyUpdate(update), this.#errorBox.show);
    usagePolling.abort();
  }

  cancel() {
    return this.#errorBox.run(() => fetchJson(`${this.#url}/cancel`, { method: "POST" }));
  }

  /** @param {StreamUpdate} update */
  #applyUpdate({ task, statusUpdate, artifactUpdate }) {
    if (task) {
      this.#startedAt = Date.parse(task.status.timestamp);
      this.#addEntry(renderUserMessage(task.history?.[0]?.parts ?? [], this.#signal), task.status.timestamp);
    }
    const change = task ?? statusUpdate;
    if (change) this.#changeState(change.status, change.metadata);
    if (artifactUpdate) this.#addArtifact(artifactUpdate.artifact);
    return isTerminal(this.state);
  }

  /** @type {(element: HTMLElement, time?: string) => void} */
  #addEntry(element, time) {
    if (this.#streamingEntry instanceof Prose) this.#streamingEntry.draw();
    this.#streamingEntry = undefined;
    const offset = time && h("time", { datetime: time }, `+${formatDuration(Date.parse(time) - this.#startedAt)}`);
    this.#entries.append(h("li", {}, offset, element));
  }

  /** @type {(entryClass: typeof Prose | typeof Reasoning, text: string, time?: string) => void} */
  #appendText(entryClass, text, time) {
    if (!text) return;
    const entry = this.#streamingEntry instanceof entryClass ? this.#streamingEntry : new entryClass();
    if (entry !== this.#streamingEntry) this.#addEntry(entry.element, time);
    this.#streamingEntry = entry;
    entry.append(text);
  }

  /** @param {Part[]} parts */
  #addAnswer(parts) {
    for (const part of parts) {
      if (part.text === undefined || part.filename) this.#addEntry(renderPart(part, "Result", this.#signal));
      else this.#appendText(Prose, part.text);
      this.#hasAnswer ||= Boolean(part.text);
    }
  }

  /** @param {Artifact} artifact */
  #addArtifact({ artifactId, name, parts, metadata, extensions }) {
    if (artifactId === "response") return this.#addAnswer(parts);
    if (extensions?.includes(TRACE_EXTENSION)) return this.#addTrace(name, parts[0].data, metadata.timestamp);
    const views = parts.filter((part) => part.text !== "").map((part) => renderPart(part, name, this.#signal));
    let container = this.#artifacts.get(artifactId);
    if (!container) {
      const isTitled = name !== "patch" && !parts.every((part) => "data" in part);
      container = h("div", { class: isTitled && "artifact" }, isTitled && h("strong", {}, name));
      this.#artifacts.set(artifactId, container);
      this.#addEntry(container);
    }
    for (const view of views) container.append(view);
  }

  /** @type {(name: string, data: any, time: string) => void} */
  #addTrace(name, data, time) {
    if (name === "trace.thinking") return this.#appendText(Reasoning, data.content, time);
    if (!name.startsWith("trace.mcp")) {
      const view = renderTrace(name, data);
      return view && this.#addEntry(view, time);
    }
    let tool = this.#runningTools.get(data.toolCallId);
    if (!tool) {
      tool = new ToolCall(data, time);
      this.#runningTools.set(data.toolCallId, tool);
      this.#addEntry(tool.element, time);
    }
    if (name === "trace.mcp.start") return;
    tool.finish(data, time);
    this.#runningTools.delete(data.toolCallId);
  }

  /** @type {(status: Status, metadata: any) => void} */
  #changeState({ state, message, timestamp }, metadata) {
    this.state = normalizeState(state);
    this.usage = metadata?.["x-usage"] ?? this.usage;
    this.elapsedMs = Date.parse(timestamp) - this.#startedAt;
    const text = message?.parts.map((part) => part.text ?? "").join("") ?? "";
    this.#progress = isPaused(this.state) || isTerminal(this.state) ? "" : text;
    this.#closeInputRequest();
    if (message && isPaused(this.state)) this.#showInputRequest(message, timestamp);
    if (isTerminal(this.state)) {
      this.#runningTools.forEach((tool) => tool.markUnfinished());
      const reason = metadata?.code ? `${text} (${metadata.code})` : text;
      if (this.state !== "completed" && text) this.#addEntry(h("p", { class: "notice bad plain" }, reason), timestamp);
      // The text of a final message usually repeats the streamed answer.
      else if (message) this.#addAnswer(message.parts.filter((part) => !this.#hasAnswer || part.text === undefined));
      if (this.#streamingEntry instanceof Prose) this.#streamingEntry.draw();
    }
    this.#renderStatus();
  }

  /** @type {(message: Message, time: string) => void} */
  #showInputRequest(message, time) {
    const { id: taskId, contextId, caller } = this.#task;
    const answer = (/** @type {Part[]} */ parts) => sendMessage(this.#agent, { taskId, contextId, parts });
    this.#inputRequest = new InputRequestView(message, caller === this.#agent.caller ? answer : caller);
    this.#addEntry(this.#inputRequest.element, time);
  }

  /** No event has the caller's reply, so it is looked up in the task's history. */
  #closeInputRequest() {
    const inputRequest = this.#inputRequest;
    if (!inputRequest) return;
    this.#inputRequest = undefined;
    inputRequest.close();
    const findRequestIndex = () => this.#history.findIndex((message) => message.messageId === inputRequest.id);
    const loadReply = async () => {
      if (findRequestIndex() < 0) {
        for await (const [{ task }] of readEvents(this.#url, String(Number.MAX_SAFE_INTEGER), this.#signal)) {
          this.#history = task?.history ?? [];
          break;
        }
      }
      const next = this.#history[findRequestIndex() + 1];
      inputRequest.showReply(next?.role === "ROLE_USER" ? next : undefined);
    };
    this.#replyLookups = this.#replyLookups.then(loadReply).catch(this.#errorBox.show);
  }

  #renderStatus() {
    const statistics = [
      isTerminal(this.state) && formatDuration(this.elapsedMs),
      this.usage && formatUsage(this.usage),
    ];
    setChildren(
      this.#status,
      renderStateBadge(this.state),
      h("span", {}, [this.#progress, ...statistics].filter(Boolean).join(" · ")),
    );
    this.onChange();
  }
}
