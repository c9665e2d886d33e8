// Markdown blocks, as models write them: GitHub Flavored Markdown without HTML, indented code or reference links.

import { h } from "./dom.js";
import { renderInline } from "./inline.js";

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) (.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) {1,4}/;
const MAX_DEPTH = 12;

/** Parses one kind of block at `index`. Returns its element and the index of the next line, if the block matches. */
/** @typedef {(lines: string[], index: number, depth: number) => [HTMLElement, number] | undefined} BlockParser */

/** @type {(lines: string[], from: number, isInBlock: (line: string, index: number) => unknown) => number} */
function findBlockEnd(lines, from, isInBlock) {
  let end = from;
  while (end < lines.length && isInBlock(lines[end], end)) end += 1;
  return end;
}

/** @param {string} line */
const getIndent = (line) => line.search(/[^ ]|$/);

/** @type {(line: string, width: number) => string} */
const outdent = (line, width) => line.slice(Math.min(width, getIndent(line)));

/** @type {BlockParser} */
function parseCodeBlock(lines, index) {
  const [, indent, fence] = FENCE.exec(lines[index]) ?? [];
  if (!fence) return;
  const isClosingFence = (/** @type {string} */ line) => line.startsWith(fence) && /^(`+|~+)$/.test(line);
  const end = findBlockEnd(lines, index + 1, (line) => !isClosingFence(line.trim()));
  const text = lines.slice(index + 1, end).map((line) => outdent(line, indent.length));
  return [h("pre", { tabindex: 0 }, h("code", {}, text.join("\n"))), end + 1];
}

/** The page itself uses h1 and h2. @type {BlockParser} */
function parseHeading(lines, index) {
  const [, hashes, text] = HEADING.exec(lines[index]) ?? [];
  if (hashes) return [h(hashes.length < 3 ? "h3" : "h4", {}, renderInline(text)), index + 1];
}

/** @type {BlockParser} */
const parseRule = (lines, index) => (RULE.test(lines[index]) ? [h("hr"), index + 1] : undefined);

/** @type {BlockParser} */
function parseQuote(lines, index, depth) {
  const end = findBlockEnd(lines, index, (line) => QUOTE.test(line));
  const inner = lines.slice(index, end).map((line) => line.replace(QUOTE, ""));
  if (end > index) return [h("blockquote", {}, renderBlocks(inner, depth + 1)), end];
}

/** @type {BlockParser} */
function parseList(lines, index, depth) {
  const first = ITEM.exec(lines[index]);
  if (!first) return;
  const items = [];
  let next = index;
  for (let item; (item = ITEM.exec(lines[next] ?? "")) && !item[2] === !first[2] && !RULE.test(lines[next]);) {
    const [marker, indent] = item;
    const isLazyContinuation = (/** @type {number} */ index) =>
      lines[index - 1].trim() && !interruptsParagraph(lines, index);
    const end = findBlockEnd(
      lines,
      next + 1,
      (line, index) => !line.trim() || getIndent(line) > indent.length + 1 || isLazyContinuation(index),
    );
    const text = lines[next]
      .slice(marker.length)
      .replace(/^\[([ xX])\] /, (_, checkbox) => (checkbox === " " ? "☐ " : "☑ "));
    const followingLines = lines.slice(next + 1, end).map((line) => outdent(line, marker.length));
    items.push(h("li", {}, renderBlocks([text, ...followingLines], depth + 1)));
    next = end;
  }
  return [first[2] ? h("ol", { start: first[2] }, items) : h("ul", {}, items), next];
}

/** @param {string} line */
const splitCells = (line) =>
  line
    .trim()
    .replace(/^\||(?<!\\)\|$/g, "")
    .split(/(?<!\\)\|/)
    .map((cell) => cell.trim().replaceAll("\\|", "|"));

/** @type {(lines: string[], index: number) => boolean} */
function isTable(lines, index) {
  const delimiterCells = lines[index].includes("|") && lines[index + 1]?.includes("|") && splitCells(lines[index + 1]);
  return Boolean(
    delimiterCells &&
    delimiterCells.every((cell) => /^:?-+:?$/.test(cell)) &&
    delimiterCells.length === splitCells(lines[index]).length,
  );
}

/** @type {BlockParser} */
function parseTable(lines, index) {
  if (!isTable(lines, index)) return;
  const alignments = splitCells(lines[index + 1]).map(
    (cell) => cell.endsWith(":") && (cell[0] === ":" ? "centre" : "right"),
  );
  const renderRow = (/** @type {string} */ line, /** @type {"th" | "td"} */ tag) =>
    h(
      "tr",
      {},
      splitCells(line).map((cell, column) => h(tag, { class: alignments[column] }, renderInline(cell))),
    );
  const end = findBlockEnd(lines, index + 2, (line) => line.includes("|"));
  const body = h(
    "tbody",
    {},
    lines.slice(index + 2, end).map((line) => renderRow(line, "td")),
  );
  return [
    h("div", { class: "scroll", tabindex: 0 }, h("table", {}, h("thead", {}, renderRow(lines[index], "th")), body)),
    end,
  ];
}

/** @type {(lines: string[], index: number) => boolean} */
const interruptsParagraph = (lines, index) =>
  [FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(lines[index])) || isTable(lines, index);

/** @type {(lines: string[], index: number) => [HTMLElement, number]} */
function parseParagraph(lines, index) {
  const end = findBlockEnd(lines, index + 1, (line, index) => line.trim() && !interruptsParagraph(lines, index));
  const text = lines.slice(index, end).map((line) => line.trim());
  return [h("p", {}, renderInline(text.join("\n"))), end];
}

/** Each block's element, with its first line. @type {(lines: string[], depth: number) => [HTMLElement, number][]} */
function parseBlocks(lines, depth) {
  const parsers = [
    parseCodeBlock,
    parseHeading,
    parseRule,
    ...(depth < MAX_DEPTH ? [parseQuote, parseList] : []),
    parseTable,
  ];
  /** @type {[HTMLElement, number][]} */
  const parsedBlocks = [];
  for (let index = 0; (index = findBlockEnd(lines, index, (line) => !line.trim())) < lines.length;) {
    let block;
    for (const parse of parsers) block ??= parse(lines, index, depth);
    block ??= parseParagraph(lines, index);
    parsedBlocks.push([block[0], index]);
    index = block[1];
  }
  return parsedBlocks;
}

/** @type {(lines: string[], depth: number) => HTMLElement[]} */
const renderBlocks = (lines, depth) => parseBlocks(lines, depth).map(([element]) => element);

/** Renders streamed Markdown incrementally. Blocks that can no longer change are rendered once. */
export class Prose {
  /** An unfinished line can change its own block and the two before it. */
  static #OPEN_BLOCKS = 3;

  element = h("div", { class: "prose" });
  #openText = "";
  /** @type {HTMLElement[]} */
  #openElements = [];
  #isDrawScheduled = false;
  #lastDrawMs = 0;

  /** One very long block is rendered less often, so that it cannot block the page. @param {string} text */
  append(text) {
    this.#openText += text.replaceAll("\r", "");
    if (this.#isDrawScheduled) return;
    this.#isDrawScheduled = true;
    setTimeout(() => this.#isDrawScheduled && this.draw(), this.#lastDrawMs * 20);
  }

  draw() {
    const startedAt = performance.now();
    const lines = this.#openText.split("\n");
    const parsedBlocks = parseBlocks(lines, 0);
    this.#openElements.forEach((element) => element.remove());
    parsedBlocks.forEach(([element]) => this.element.append(element));
    const open = parsedBlocks.slice(-Prose.#OPEN_BLOCKS);
    this.#openElements = open.map(([element]) => element);
    this.#openText = lines.slice(open[0]?.[1]).join("\n");
    this.#isDrawScheduled = false;
    this.#lastDrawMs = performance.now() - startedAt;
    return this.element;
  }
}
