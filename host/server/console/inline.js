// Markdown within a line: code, emphasis and links. HTML is rendered as text, and an image as a link.

import { h, renderExternalLink } from "./dom.js";

/** @import { Child } from "./dom.js" */

// No alternative reads past the next start of its own kind, so the cost is linear.
const TOKEN =
  /\\[!-/:-@[-`{-~]|`+|\*+|_+|~~|!?\[|\]\((?:[^\s()]|\([^\s()]*\))*(?: "[^"\n]*")?\)|<(?:https?:\/\/|mailto:)[^\s<>]+>|\bhttps?:\/\/[^\s<>[\]`]+|\n/g;
const WORD = /[\p{L}\p{N}]/u;
const MAX_DEPTH = 32;

/** @param {string} text */
export function renderInline(text) {
  /** @type {Child[]} */
  const out = [];
  /** Unclosed delimiters, with their indexes in `out`. @type {{delimiter: string, outputIndex: number}[]} */
  const openDelimiters = [];
  const findClosingBackticks = createBacktickFinder(text);
  const tokens = new RegExp(TOKEN);

  /** @type {(index: number, wrap: (inner: Child[]) => Child) => void} */
  const closeDelimiter = (index, wrap) =>
    void out.push(wrap(out.splice(openDelimiters.splice(index)[0].outputIndex).slice(1)));
  const openDelimiter = (/** @type {string} */ delimiter) => {
    if (openDelimiters.length < MAX_DEPTH) openDelimiters.push({ delimiter, outputIndex: out.length });
    out.push(delimiter);
  };

  /** @type {(run: string, before: string, after: string) => void} */
  const applyEmphasis = (run, before, after) => {
    const isPartOfWord = (/** @type {string} */ neighbor) => run[0] === "_" && WORD.test(neighbor);
    let rest = run;
    while (rest && /\S/.test(before) && !isPartOfWord(after)) {
      const index = openDelimiters.findLastIndex(
        ({ delimiter }) => rest.startsWith(delimiter) && (rest.length !== 2 || delimiter.length === 2),
      );
      if (index < 0) break;
      const { delimiter } = openDelimiters[index];
      closeDelimiter(index, (inner) =>
        h(delimiter === "~~" ? "del" : delimiter.length === 2 ? "strong" : "em", {}, inner),
      );
      rest = rest.slice(delimiter.length);
    }
    if (rest.length > 3 || !/\S/.test(after) || isPartOfWord(before)) out.push(rest);
    else [rest.slice(0, 2), rest.slice(2)].filter(Boolean).forEach(openDelimiter);
  };

  let offset = 0;
  for (let match; (match = tokens.exec(text)); offset = tokens.lastIndex) {
    const [token] = match;
    out.push(text.slice(offset, match.index));
    if (token === "\n") out.push(h("br"));
    else if (token[0] === "\\") out.push(token[1]);
    else if (token.endsWith("[")) openDelimiter(token);
    else if (token[0] === "<") out.push(renderExternalLink(token.slice(1, -1), token.slice(1, -1)));
    else if (token[0] === "`") {
      const end = findClosingBackticks(token.length, tokens.lastIndex);
      const code = end ? text.slice(tokens.lastIndex, end) : "";
      out.push(end ? h("code", {}, code.replace(/^ (.+) $/s, "$1")) : token);
      if (end) tokens.lastIndex = end + token.length;
    } else if (token[0] === "]") {
      const index = openDelimiters.findLastIndex(({ delimiter }) => delimiter.endsWith("["));
      const [target] = token.slice(2, -1).split(" ");
      if (index < 0) out.push(token);
      else
        closeDelimiter(index, (inner) =>
          renderExternalLink(target, ...(inner.some(Boolean) ? [h("span", {}, inner)] : [target])),
        );
    } else if (token[0] === "h") {
      const url = trimTrailingPunctuation(token);
      out.push(openDelimiters.at(-1)?.delimiter.endsWith("[") ? url : renderExternalLink(url, url));
      tokens.lastIndex = match.index + url.length;
    } else applyEmphasis(token, text[match.index - 1] ?? "", text[tokens.lastIndex] ?? "");
  }
  return [...out, text.slice(offset)];
}

/**
 * Finds the next run of backticks of a given length. Calls must have increasing `from` offsets.
 * @param {string} text
 * @returns {(length: number, from: number) => number | undefined}
 */
function createBacktickFinder(text) {
  const runs = Map.groupBy([...text.matchAll(/`+/g)].reverse(), ([run]) => run.length);
  return (length, from) => {
    const remaining = runs.get(length) ?? [];
    while ((remaining.at(-1)?.index ?? from) < from) remaining.pop();
    return remaining.at(-1)?.index;
  };
}

/** Punctuation that ends a sentence is not part of the URL. @param {string} url */
function trimTrailingPunctuation(url) {
  const trailing = url.includes("(") ? ".,;:!?*_~'\"" : ".,;:!?*_~'\")";
  let end = url.length;
  while (trailing.includes(url[end - 1])) end -= 1;
  return url.slice(0, end);
}
