// Each plugin's requested, granted and denied permissions.

import { fetchJson, poll } from "./api.js";
import { renderBadge, h, renderHeading, createKeyedList, createErrorBox } from "./dom.js";
import { formatNumber, renderTime } from "./format.js";

/**
 * @typedef {object} Plugin
 * @property {string} name
 * @property {string} version
 * @property {string} description
 * @property {"bundled" | "ready" | "waiting" | "unusable"} status
 * @property {string | null} digest
 * @property {string | null} lastGood
 * @property {string | null} problem
 * @property {string[]} serves
 * @property {string[]} asks
 * @property {string[]} holds
 * @property {string[]} missing
 * @property {string[]} new
 * @property {Denial[]} denials
 */
/** @typedef {{what: string, advice: string, count: number, last: string}} Denial */

const POLL_MS = 2000;
const SHORT_DIGEST_LENGTH = 32;

/** Checkbox states by digest and permission, retained when a card is rendered again. @type {Map<string, boolean>} */
const checkboxStates = new Map();

/** @type {Record<Plugin["status"], [string, import("./dom.js").Tone]>} */
const STATUSES = {
  waiting: ["Waiting for a grant", "warn"],
  unusable: ["Unusable", "bad"],
  ready: ["Ready", "good"],
  bundled: ["Bundled", "plain"],
};

/** @type {Record<string, string>} */
const PERMISSION_DESCRIPTIONS = {
  http: "Send requests to this origin",
  program: "Run this program",
  read: "Read all in this folder",
  write: "Read and change all in this folder",
  secret: "Send this secret to this origin",
  variable: "Take a secret from this variable of the host's",
  backend: "See this backend's figures, and hand it turns",
};

/** @param {string} permission */
const renderPermissionDescription = (permission) =>
  h("span", { class: "muted" }, PERMISSION_DESCRIPTIONS[permission.split("=")[0]]);

/** @type {(title: string, rights: string[]) => HTMLElement | false} */
const renderPermissions = (title, rights) =>
  rights.length > 0 &&
  h(
    "div",
    { class: "row" },
    h("h3", {}, title),
    rights.map((permission) => h("code", { title: renderPermissionDescription(permission).textContent }, permission)),
  );

/** @type {(plugin: Plugin, grant: (body: object) => Promise<unknown>) => HTMLElement} */
function renderGrantForm({ name, digest, asks, missing, status, new: added }, grant) {
  const errorBox = createErrorBox();
  const isWaiting = status === "waiting";
  const checkboxes = missing.map((permission) => {
    const change = (/** @type {any} */ event) => checkboxStates.set(digest + permission, event.target.checked);
    return h("input", {
      type: "checkbox",
      value: permission,
      checked: checkboxStates.get(digest + permission) ?? isWaiting,
      change,
    });
  });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const rights = checkboxes.filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value);
    if (isWaiting || rights.length) errorBox.run(() => grant({ name, digest, rights }));
    else errorBox.show("Tick what to grant.");
  };
  const labels = missing.map((permission, index) =>
    h(
      "label",
      {},
      checkboxes[index],
      h("code", {}, permission),
      added.includes(permission) && renderBadge("New", "warn"),
      renderPermissionDescription(permission),
    ),
  );
  return h(
    "form",
    { class: isWaiting ? "request" : "request withheld", submit },
    h("h3", {}, isWaiting ? "Pending request" : "Asked for, and not granted"),
    labels,
    isWaiting &&
      renderPermissions(
        "Also gets",
        asks.filter((permission) => !missing.includes(permission)),
      ),
    errorBox.element,
    h(
      "div",
      { class: "row" },
      h(
        "button",
        { class: isWaiting && "primary", id: `grant-${name}` },
        missing.length ? "Grant" : "Approve this version",
      ),
      h("span", { class: "muted" }, "For this version of the file, on every agent."),
    ),
  );
}

/** @param {Denial} denial */
const renderDenial = (denial) =>
  h(
    "details",
    { class: "step" },
    h(
      "summary",
      {},
      h("span", { class: "gist" }, h("code", {}, denial.what)),
      h("span", { class: "muted" }, `${formatNumber(denial.count)}×, last at `, renderTime(denial.last)),
    ),
    h("p", { class: "plain muted" }, denial.advice),
  );

/** @type {(plugin: Plugin, grant: (body: object) => Promise<unknown>) => HTMLElement} */
function renderPluginCard(plugin, grant) {
  const { name, version, description, status, digest, lastGood, problem, serves, holds, missing, denials } = plugin;
  const origin = [
    serves.length ? `Serves ${serves.join(", ")}` : "Not in use",
    digest && `digest ${digest.slice(0, SHORT_DIGEST_LENGTH)}`,
  ];
  return h(
    "article",
    { class: "card", "aria-label": name },
    h(
      "header",
      { class: "row" },
      h("h2", {}, name),
      h("span", { class: "muted" }, version),
      renderBadge(...STATUSES[status]),
    ),
    description && h("p", {}, description),
    h("p", { class: "muted small" }, origin.filter(Boolean).join(" · ")),
    problem && h("p", { class: "notice bad" }, problem),
    lastGood &&
      h("p", { class: "notice warn" }, `The last good version, ${lastGood.slice(0, SHORT_DIGEST_LENGTH)}, is serving.`),
    renderPermissions("Grants", holds) ||
      (status !== "unusable" && h("div", { class: "row" }, h("h3", {}, "Grants"), "None")),
    (status === "waiting" || missing.length > 0) && renderGrantForm(plugin, grant),
    denials.length > 0 && h("div", { class: "denials" }, h("h3", {}, "Denied lately"), denials.map(renderDenial)),
  );
}

/** @param {import("./api.js").ViewContext} place */
export function renderPluginsView({ agent, signal }) {
  const errorBox = createErrorBox();
  const list = h("div", { class: "stack" });
  const showItems = createKeyedList(list, (/** @type {Plugin} */ plugin) => renderPluginCard(plugin, grant));
  const getSortOrder = (/** @type {Plugin} */ plugin) => Object.keys(STATUSES).indexOf(plugin.status);

  async function refresh() {
    const rows = /** @type {Plugin[]} */ ((await fetchJson(`${agent.url}/api/plugins`, { signal })).plugins);
    showItems(rows.toSorted((a, b) => getSortOrder(a) - getSortOrder(b)));
  }

  /** @param {object} body */
  async function grant(body) {
    await fetchJson(`${agent.url}/api/plugins/grant`, { body });
    await refresh();
  }

  poll(signal, POLL_MS, refresh, errorBox.show);
  const hint = h("p", { class: "muted" }, "To add one, copy its .wasm file into plugins/ in the data folder.");
  return h("section", { class: "page" }, renderHeading("Plugins"), errorBox.element, list, hint);
}
