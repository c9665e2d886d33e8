// One task, with its timeline.

import { buildRoute, fetchJson, getTaskUrl } from "./api.js";
import { renderDefinitionList, setChildren, h, renderHeading, createErrorBox } from "./dom.js";
import { formatNumber, formatUsd, formatDuration, isTerminal, renderTime, renderStateBadge } from "./format.js";
import { Timeline } from "./timeline.js";

/** @param {import("./api.js").ViewContext} place */
export function renderTaskView({ agent, id = "", signal }) {
  const errorBox = createErrorBox();
  const content = h("div", { class: "stack" });
  const cancelButton = h("button", { hidden: true }, "Cancel task");
  const chatLink = h("a", { class: "button", hidden: true }, "Open in chat");

  errorBox.run(async () => {
    const { task } = await fetchJson(getTaskUrl(agent, id), { signal });
    const timeline = new Timeline(agent, task, signal);
    const summary = h("div", { class: "card" });
    timeline.onChange = () => {
      const { state, usage, elapsedMs } = timeline;
      cancelButton.hidden = isTerminal(state);
      const formatTokenSum = (/** @type {string[]} */ ...names) =>
        formatNumber(names.reduce((sum, name) => sum + usage[name], 0));
      const details = renderDefinitionList([
        ["State", renderStateBadge(state)],
        ["Caller", task.caller],
        ["Answered by", task.skill ?? task.backend],
        ["Began", renderTime(task.createdAt)],
        ["Took", isTerminal(state) && formatDuration(elapsedMs)],
        ["Tokens in", usage && formatTokenSum("inputTokens", "cacheReadTokens", "cacheWriteTokens")],
        ["Tokens out", usage && formatTokenSum("outputTokens", "reasoningTokens")],
        [isTerminal(state) ? "Cost" : "Cost so far", usage && formatUsd(usage.cost)],
      ]);
      setChildren(summary, details, h("p", { class: "muted" }, h("code", {}, task.id)));
    };
    cancelButton.addEventListener("click", () => timeline.cancel());
    chatLink.href = buildRoute(agent, "chat", task.contextId);
    chatLink.hidden = task.caller !== agent.caller;
    setChildren(content, summary, timeline.element);
    await timeline.follow();
  });
  return h("section", { class: "page task" }, renderHeading("Task", chatLink, cancelButton), errorBox.element, content);
}
