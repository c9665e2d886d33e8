// Parses a patch in git's format, and renders it file by file.

import { h } from "./dom.js";
import { formatCount, escapeInvisible } from "./format.js";

/** More lines are rendered on request. */
const LINES_PER_PAGE = 1000;
const MAX_EXPANDED_FILES = 10;

/** @type {[RegExp, string][]} */
const HEADER_NOTES = [
  [/^new file/, "new file"],
  [/^deleted file/, "deleted file"],
  [/^(new|deleted|index) .* 120000$/, "symbolic link"],
  [/^(new|deleted|index) .* 160000$/, "submodule"],
  [/^new (file )?mode 100755$/, "executable"],
  [/^new mode 100644$/, "no longer executable"],
  [/^GIT binary/, "binary"],
];

/** @typedef {{kind: "added" | "removed" | "same" | "hunk", text: string, oldLineNumber?: number, newLineNumber?: number}} Line */
/** @typedef {{path: string, note: string, lines: Line[]}} FilePatch */

/** @param {string} patch */
export function parse(patch) {
  /** @type {FilePatch[]} */
  const files = [];
  let [oldLineNumber, newLineNumber] = [0, 0];
  for (const text of patch.split("\n")) {
    const file = files.at(-1);
    const hunk = /^@@ -(\d+)(?:,\d+)? \+(\d+)/.exec(text);
    if (text.startsWith("diff --git ")) files.push({ path: parseHeaderPath(text.slice(11)), note: "", lines: [] });
    else if (!file) continue;
    else if (hunk) {
      [oldLineNumber, newLineNumber] = [Number(hunk[1]), Number(hunk[2])];
      file.lines.push({ kind: "hunk", text });
    } else if (!file.lines.length) {
      const notes = HEADER_NOTES.filter(([header]) => header.test(text)).map(([, note]) => note);
      file.note = [file.note, ...notes].filter(Boolean).join(", ");
    } else if (text[0] === "+") file.lines.push({ kind: "added", text, newLineNumber: newLineNumber++ });
    else if (text[0] === "-") file.lines.push({ kind: "removed", text, oldLineNumber: oldLineNumber++ });
    else if (text[0] === " ")
      file.lines.push({ kind: "same", text, oldLineNumber: oldLineNumber++, newLineNumber: newLineNumber++ });
    else if (text[0] === "\\") file.lines.push({ kind: "hunk", text });
  }
  return files;
}

/** The host's patches have no renames, so both paths are the same. @param {string} paths `a/PATH b/PATH` */
function parseHeaderPath(paths) {
  const newPath = paths.slice((paths.length + 1) / 2);
  if (newPath[0] !== '"') return newPath.slice(2);
  const decode = (/** @type {string} */ octal) =>
    new TextDecoder().decode(Uint8Array.from(octal.split("\\").slice(1), (digits) => parseInt(digits, 8)));
  return newPath.slice(3, -1).replace(/\\(["\\])|(?:\\[0-7]{3})+/g, (escape, plain) => plain ?? decode(escape));
}

/** @param {Line[]} lines */
function renderLineCounts(lines) {
  const countLines = (/** @type {string} */ kind) => lines.filter((line) => line.kind === kind).length;
  return h(
    "span",
    { class: "tally" },
    h("ins", {}, `+${countLines("added")}`),
    h("del", {}, `−${countLines("removed")}`),
  );
}

/** @param {Line} line */
const renderLine = ({ kind, text, oldLineNumber, newLineNumber }) =>
  h(
    "tr",
    { class: kind },
    [oldLineNumber, newLineNumber].map((number) => h("td", { class: "number" }, String(number ?? ""))),
    h("td", {}, escapeInvisible(text.replace(/\r$/, ""))),
  );

/** @type {(file: FilePatch, index: number) => HTMLElement} */
function renderFile({ path, note, lines }, index) {
  const body = h("tbody");
  const renderNextPage = () => {
    body.append(...lines.slice(body.childElementCount, body.childElementCount + LINES_PER_PAGE).map(renderLine));
    moreButton.hidden = body.childElementCount === lines.length;
    moreButton.textContent = `Show more (${formatCount(lines.length - body.childElementCount, "line")} left)`;
  };
  const moreButton = h("button", { class: "quiet", hidden: true, click: renderNextPage });
  const details = h(
    "details",
    { open: index < MAX_EXPANDED_FILES },
    h(
      "summary",
      {},
      h("code", {}, escapeInvisible(path)),
      h("span", { class: "muted" }, note),
      renderLineCounts(lines),
    ),
    h("div", { class: "scroll", tabindex: 0 }, h("table", {}, body)),
    moreButton,
  );
  details.addEventListener("toggle", renderNextPage, { once: true });
  return details;
}

/**
 * @param {string} patch
 * @param {HTMLElement} downloadLink
 */
export function renderDiff(patch, downloadLink) {
  const files = parse(patch);
  const title = h("strong", {}, `${formatCount(files.length, "file")} changed`);
  const header = h("header", {}, title, renderLineCounts(files.flatMap((file) => file.lines)), downloadLink);
  return h("section", { class: "diff", "aria-label": "Patch" }, header, files.map(renderFile));
}
