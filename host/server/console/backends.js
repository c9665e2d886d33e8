// Each backend's health, latency and spend.

import { buildRoute, fetchJson, poll } from "./api.js";
import {
  renderBadge,
  renderDefinitionList,
  h,
  renderHeading,
  createKeyedList,
  createErrorBox,
  renderSelect,
} from "./dom.js";
import { formatNumber, formatCount, formatUsd, formatDuration, renderTime } from "./format.js";
import { renderBarPlot } from "./plots.js";

/** @typedef {{start: number, requests: number, tokens: number, knownCostUsd: number, unpriced: number, meanMs: number | null}} Point */
/** @typedef {{since: number, stepMs: number, steps: number}} TimeSpan */

const POLL_MS = 5000;
const DAY_MS = 86_400_000;
/** Limits the width of a bar when there are few turns. */
const MIN_BAR_COUNT = 25;

/** @type {[string, string][]} */
const RANGES = [
  ["1d", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["90d", "Last 90 days"],
];

/** @param {any} backend */
function renderHealthBadge({ breaker, coolingDown, retryAfterMs, consecutiveFailures, requests }) {
  const retryDelay = formatDuration(Math.ceil(retryAfterMs / 1000) * 1000);
  if (breaker === "OPEN")
    return coolingDown
      ? renderBadge(`Cooling down for ${retryDelay}`, "warn")
      : renderBadge(`Down, next try in ${retryDelay}`, "bad");
  if (retryAfterMs > 0) return renderBadge(`Out of quota for ${retryDelay}`, "warn");
  if (breaker === "HALF_OPEN") return renderBadge("Being probed", "warn");
  if (consecutiveFailures > 0) return renderBadge(`${formatCount(consecutiveFailures, "failure")} in a row`, "warn");
  return requests > 0 ? renderBadge("Healthy", "good") : renderBadge("Not tried yet", "plain");
}

/** @param {[number, number][]} latest When each turn ended, and how long it took. */
function renderLatencyPlot(latest) {
  const sorted = latest.map(([, ms]) => ms).sort((a, b) => a - b);
  const formatPercentile = (/** @type {number} */ fraction) =>
    formatDuration(sorted[Math.ceil(sorted.length * fraction) - 1]);
  const bars = latest.map(([end, ms]) => ({
    value: ms,
    label: `${new Date(end).toLocaleString()}: ${formatDuration(ms)}`,
  }));
  return renderBarPlot({
    title: "Latency of the latest turns",
    summary: sorted.length
      ? `median ${formatPercentile(0.5)} · p95 ${formatPercentile(0.95)} · ${formatCount(sorted.length, "turn")}`
      : "0 turns",
    bars: [...Array(Math.max(0, MIN_BAR_COUNT - bars.length)), ...bars],
    format: formatDuration,
    axisLabels: ["Earlier", bars.length > 0 && renderTime(latest[bars.length - 1][0])],
    emptyText: "No turn has completed yet",
  });
}

/** A call with no known price is never shown as free. @param {Pick<Point, "knownCostUsd" | "unpriced">} spend */
function formatSpend({ knownCostUsd, unpriced }) {
  if (!unpriced) return formatUsd(knownCostUsd);
  return `${knownCostUsd ? `${formatUsd(knownCostUsd)} and ` : ""}${formatCount(unpriced, "call")} of unknown cost`;
}

/** @type {(points: Point[], span: TimeSpan) => HTMLElement} */
function renderSpendPlot(points, { since, stepMs, steps }) {
  const sumField = (/** @type {"knownCostUsd" | "unpriced" | "tokens"} */ field) =>
    points.reduce((sum, point) => sum + point[field], 0);
  // The host aggregates days in UTC.
  const formatStepLabel = (/** @type {number} */ time) =>
    new Date(time).toLocaleString(undefined, {
      month: "short",
      day: "numeric",
      ...(stepMs < DAY_MS ? { hour: "numeric" } : { timeZone: "UTC" }),
    });
  /** @type {import("./plots.js").Bar[]} */
  const bars = Array.from({ length: steps });
  for (const point of points) {
    const label = `${formatStepLabel(point.start)}: ${formatSpend(point)}, ${formatCount(point.requests, "request")}`;
    bars[Math.floor(point.start / stepMs) - Math.floor(since / stepMs)] = {
      value: point.knownCostUsd,
      label,
      isPartial: point.unpriced > 0,
    };
  }
  return renderBarPlot({
    title: stepMs < DAY_MS ? "Spend by hour" : "Spend by day",
    summary: `${formatSpend({ knownCostUsd: sumField("knownCostUsd"), unpriced: sumField("unpriced") })} · ${formatCount(sumField("tokens"), "token")}`,
    bars,
    format: formatUsd,
    axisLabels: [formatStepLabel(since), "Now"],
    emptyText: sumField("unpriced") ? "No price is known" : "Nothing spent in this period",
  });
}

/** @param {any} backend With the added members `span` and `isDefault`. */
function renderBackendCard(backend) {
  const { name, plugin, model, lastFailure, lastSuccess, quotas } = backend;
  const subtitle = [plugin !== name && plugin, model, backend.isDefault && "default"].filter(Boolean).join(" · ");
  const statistics = renderDefinitionList([
    ["Requests", formatNumber(backend.requests)],
    ["Failures", formatNumber(backend.failures)],
    ["Running", formatNumber(backend.running)],
    ["Queued", formatNumber(backend.queued)],
    ["Last success", lastSuccess && renderTime(lastSuccess)],
    ...quotas.map((/** @type {any} */ { unit, used, total }) => [
      `Quota of ${unit}`,
      `${formatNumber(used)} of ${formatNumber(total)}`,
    ]),
  ]);
  const tone = Date.parse(lastFailure?.time) > (Date.parse(lastSuccess) || 0) ? "notice bad" : "muted";
  return h(
    "article",
    { class: "card", "aria-label": name },
    h(
      "header",
      { class: "row" },
      h("h2", {}, name),
      h("span", { class: "muted" }, subtitle),
      renderHealthBadge(backend),
    ),
    statistics,
    lastFailure &&
      h(
        "p",
        { class: tone },
        "Last failure, ",
        renderTime(lastFailure.time),
        `: ${lastFailure.message} (${lastFailure.code})`,
      ),
    h("div", { class: "plots" }, renderLatencyPlot(backend.latest), renderSpendPlot(backend.points, backend.span)),
  );
}

/** @param {import("./api.js").ViewContext} place */
export function renderBackendsView({ agent, query, signal }) {
  const errorBox = createErrorBox();
  const list = h("div", { class: "stack" });
  const showItems = createKeyedList(list, renderBackendCard);
  const range = renderSelect("Period", RANGES, query.get("range"), (value) => {
    history.replaceState(null, "", `${buildRoute(agent, "backends")}?range=${value}`);
    errorBox.run(refresh);
  });

  async function refresh() {
    const requestedRange = range.value;
    const { since, stepMs, backends } = await fetchJson(`${agent.url}/api/backends?range=${requestedRange}`, {
      signal,
    });
    const span = { since, stepMs, steps: (parseInt(requestedRange) * DAY_MS) / stepMs + 1 };
    const rows = /** @type {any[]} */ (backends).map((backend) => ({
      ...backend,
      span,
      isDefault: backend.name === agent.backend,
    }));
    if (requestedRange === range.value) showItems(rows.toSorted((a, b) => b.isDefault - a.isDefault));
  }

  poll(signal, POLL_MS, refresh, errorBox.show);
  return h("section", { class: "page" }, renderHeading("Backends", range), errorBox.element, list);
}
