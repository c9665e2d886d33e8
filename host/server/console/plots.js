// Bar plots. The bars stretch to any width, and the labels are ordinary text beside them.

import { h, svg } from "./dom.js";

/** @typedef {{value: number, label: string, isPartial?: boolean} | undefined} Bar */

/** Rounds up to 1, 2, 4, 6, 8 or 10 times a power of ten. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return ([1, 2, 4, 6, 8].find((multiplier) => multiplier * unit >= value) ?? 10) * unit;
}

/**
 * @param {object} plot
 * @param {string} plot.title
 * @param {string} plot.summary Also the plot's accessible label.
 * @param {Bar[]} plot.bars
 * @param {(value: number) => string} plot.format
 * @param {import("./dom.js").Child[]} plot.axisLabels The labels of the left and right ends of the x axis.
 * @param {string} plot.emptyText
 */
export function renderBarPlot({ title, summary, bars, format, axisLabels, emptyText }) {
  const caption = h("figcaption", {}, h("h3", {}, title), h("span", { class: "muted" }, summary));
  const maxValue = Math.max(0, ...bars.map((bar) => bar?.value ?? 0));
  if (!maxValue) return h("figure", { class: "plot" }, caption, h("p", { class: "blank muted" }, emptyText));
  const axisMax = roundUp(maxValue);
  const shapes = bars.map((bar, index) => {
    const height = bar?.value ? Math.max(1.5, (bar.value / axisMax) * 100) : 0;
    const box = { x: index + 0.12, y: 100 - height, width: 0.76, height, class: bar?.isPartial && "partial" };
    return bar && svg("rect", box, svg("title", {}, bar.label));
  });
  const lines = [0, 50, 100].map((y) => svg("line", { x1: 0, x2: bars.length, y1: y, y2: y }));
  const svgAttributes = { viewBox: `0 0 ${bars.length} 100`, preserveAspectRatio: "none", role: "img" };
  return h(
    "figure",
    { class: "plot" },
    caption,
    h(
      "div",
      { class: "scale" },
      [axisMax, axisMax / 2, 0].map((value) => h("span", {}, value ? format(value) : "0")),
    ),
    svg("svg", { ...svgAttributes, "aria-label": `${title}: ${summary}` }, lines, shapes),
    h(
      "div",
      { class: "ends" },
      axisLabels.map((label) => h("span", {}, label)),
    ),
  );
}
