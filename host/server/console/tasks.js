// Every caller's tasks. The filters are in the URL, so that the back button restores them.

import { buildRoute, fetchJson, poll } from "./api.js";
import {
  renderEmptyState,
  setChildren,
  h,
  renderHeading,
  createKeyedList,
  createErrorBox,
  renderSelect,
} from "./dom.js";
import { STATES, formatNumber, formatUsd, formatDuration, renderTime, renderStateBadge } from "./format.js";

/** @import { Agent, ViewContext, Skill } from "./api.js" */

const PAGE_SIZE = 50;
const POLL_MS = 2000;
const HOUR_MS = 3_600_000;
const COLUMNS = ["Message", "State", "Caller", "Answered by", "Changed", "Took", "Cost"];

/** @type {[string, string][]} */
const PERIODS = [
  ["", "Any time"],
  ["1", "Last hour"],
  ["24", "Last 24 hours"],
  ["168", "Last 7 days"],
];

/** @type {(agent: Agent, task: any) => HTMLElement} */
function renderTaskRow(agent, task) {
  const href = buildRoute(agent, "tasks", task.id);
  const elapsed = task.completedAt && formatDuration(Date.parse(task.completedAt) - Date.parse(task.createdAt));
  const cells = [
    h("a", { href, id: `task-${task.id}` }, task.preview.trim() || "(no text)"),
    renderStateBadge(task.state),
    task.caller,
    task.skill ?? task.backend,
    renderTime(task.updatedAt),
    elapsed,
    task.usage && formatUsd(task.usage.cost),
  ];
  return h(
    "tr",
    {},
    cells.map((cell) => h("td", {}, cell)),
  );
}

/** @param {ViewContext} place */
export function renderTasksView({ agent, query, signal }) {
  const errorBox = createErrorBox();
  const [body, emptyState, range] = [h("tbody"), h("div"), h("span", { class: "muted", role: "status" })];
  const showItems = createKeyedList(body, (task) => renderTaskRow(agent, task));
  const getOffset = () => Number(query.get("offset")) || 0;
  const newerButton = h(
    "button",
    { click: () => setFilter("offset", String(Math.max(0, getOffset() - PAGE_SIZE))) },
    "Newer",
  );
  const olderButton = h("button", { click: () => setFilter("offset", String(getOffset() + PAGE_SIZE)) }, "Older");
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      COLUMNS.map((name) => h("th", {}, name)),
    ),
  );
  const pager = h("footer", { class: "row" }, range, newerButton, olderButton);
  const results = h(
    "div",
    { hidden: true },
    h("div", { class: "card flush" }, h("table", { class: "tasks" }, head, body)),
    pager,
  );

  async function refresh() {
    const [requestedQuery, hours] = [String(query), Number(query.get("hours"))];
    const parameters = new URLSearchParams({ ...Object.fromEntries(query), preview: "true", limit: String(PAGE_SIZE) });
    if (hours) parameters.set("from", new Date(Date.now() - hours * HOUR_MS).toISOString());
    const { tasks, total } = await fetchJson(`${agent.url}/api/a2a/tasks/history?${parameters}`, { signal });
    if (requestedQuery !== String(query)) return;
    if (!tasks.length && getOffset()) return setFilter("offset", "");
    showItems(tasks);
    results.hidden = !tasks.length;
    range.textContent = `${formatNumber(getOffset() + 1)}–${formatNumber(getOffset() + tasks.length)} of ${formatNumber(total)}`;
    [newerButton.disabled, olderButton.disabled] = [!getOffset(), getOffset() + tasks.length >= total];
    const emptyMessage = requestedQuery
      ? renderEmptyState("No task fits", "Try other filters.")
      : renderEmptyState(
          "No tasks yet",
          "Every caller's tasks appear here. ",
          h("a", { href: buildRoute(agent, "chat") }, "Start a chat"),
        );
    if (emptyState.textContent !== (tasks.length ? "" : emptyMessage.textContent))
      setChildren(emptyState, !tasks.length && emptyMessage);
  }

  /** @type {(name: string, value: string) => void} */
  function setFilter(name, value) {
    query.delete("offset");
    if (value && value !== "0") query.set(name, value);
    else query.delete(name);
    history.replaceState(null, "", `${buildRoute(agent, "tasks")}?${query}`);
    errorBox.run(refresh);
  }

  /** @type {(name: string, label: string, options: [string, string][]) => HTMLSelectElement} */
  const renderFilter = (name, label, options) =>
    renderSelect(label, options, query.get(name), (value) => setFilter(name, value));
  const states = Object.entries(STATES).map(([state, [name]]) => /** @type {[string, string]} */ ([state, name]));
  const skills = renderFilter("skill", "Skill", [["", "Any skill"]]);
  errorBox.run(async () => {
    for (const { id, name } of /** @type {Skill[]} */ (
      (await fetchJson(`${agent.url}/api/a2a/status`, { signal })).skills
    )) {
      skills.append(h("option", { value: id, selected: id === query.get("skill") }, name));
    }
  });
  poll(signal, POLL_MS, refresh, errorBox.show);

  const filters = [
    renderFilter("state", "State", [["", "Any state"], ...states]),
    skills,
    renderFilter("hours", "Period", PERIODS),
  ];
  return h("section", { class: "page" }, renderHeading("Tasks", ...filters), errorBox.element, results, emptyState);
}
