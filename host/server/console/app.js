// The page layout and router. A route is #/AGENT/VIEW or #/AGENT/VIEW/ID, with an optional query.

import { BASE_URL, HttpError, buildRoute, fetchJson, apiKey } from "./api.js";
import { renderBackendsView } from "./backends.js";
import { renderChatView } from "./chat.js";
import { renderEmptyState, setChildren, h, renderIcon, renderIconButton, renderSelect } from "./dom.js";
import { renderPluginsView } from "./plugins.js";
import { redeemTicket, showSignIn, signOut } from "./sign-in.js";
import { renderTaskView } from "./task.js";
import { renderTasksView } from "./tasks.js";

/** @import { Agent, ViewContext } from "./api.js" */

/** @type {["chat" | "tasks" | "plugins" | "backends", string, (context: ViewContext) => HTMLElement][]} */
const VIEWS = [
  ["chat", "Chat", renderChatView],
  ["tasks", "Tasks", (context) => (context.id ? renderTaskView(context) : renderTasksView(context))],
  ["plugins", "Plugins", renderPluginsView],
  ["backends", "Backends", renderBackendsView],
];
const THEME_STORAGE_KEY = "a2a-host theme";

/** The agents of which the caller is an operator. Empty when signed out. @type {Agent[]} */
let agents = [];
let version = "";
let viewController = new AbortController();

async function initialize() {
  viewController.abort();
  agents = [];
  const ticketError = await redeemTicket().catch((error) => error);
  const hadKey = Boolean(apiKey.get());
  try {
    const [status, health] = await Promise.all([fetchJson(`${BASE_URL}/status`), fetchJson(`${BASE_URL}/health`)]);
    // The health route names an agent if BASE_URL is that agent's URL.
    const getAgentUrl = (/** @type {string} */ name) => ("agent" in health ? BASE_URL : `${BASE_URL}/agents/${name}`);
    agents = Object.entries(status.agents).map(([name, agent]) => ({ ...agent, name, url: getAgentUrl(name) }));
    version = status.version;
  } catch (error) {
    const isUnauthorized = error instanceof HttpError && [401, 403].includes(error.status);
    if (isUnauthorized) apiKey.clear();
    const sessionEndedMessage = hadKey ? "Your session has ended." : undefined;
    return showSignIn(ticketError ?? (isUnauthorized ? sessionEndedMessage : error), initialize);
  }
  renderRoute();
}

/** @param {string} segment */
function decodeSegment(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

function renderRoute() {
  const [path, query] = location.hash.split("?");
  const [, agentName, viewName, id] = path.split("/").map(decodeSegment);
  const agent = agentName ? agents.find(({ name }) => name === agentName) : agents[0];
  const [currentView, title, view] = VIEWS.find(([name]) => name === viewName) ?? VIEWS[0];
  viewController.abort();
  viewController = new AbortController();
  document.title = `${title} · ${agent?.name ?? "a2a-host"}`;

  const main = h("main", { tabindex: -1 });
  const content = agent && view({ agent, id, query: new URLSearchParams(query), signal: viewController.signal });
  setChildren(
    main,
    content ?? renderEmptyState("No such agent", `You are not an operator of an agent named ${agentName}.`),
  );
  const skipButton = h("button", { class: "skip", click: () => main.focus() }, "Skip to the content");
  setChildren(document.body, skipButton, renderHeader(agent ?? agents[0], currentView), main);
  // On a phone, focus in a text field would cover the page with a keyboard.
  const textField = matchMedia("(pointer: fine)").matches && main.querySelector("textarea");
  (textField || main).focus({ preventScroll: true });
}

/** @type {(agent: Agent, currentView: string) => HTMLElement} */
function renderHeader(agent, currentView) {
  const links = VIEWS.map(([name, title]) =>
    h("a", { href: buildRoute(agent, name), "aria-current": name === currentView && "page" }, renderIcon(name), title),
  );
  const selectAgent = (/** @type {string} */ name) => (location.hash = buildRoute({ ...agent, name }, currentView));
  const names = agents.map(({ name }) => /** @type {[string, string]} */ ([name, name]));
  return h(
    "header",
    { class: "bar" },
    h("div", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "a2a-host"),
    agents.length > 1 && renderSelect("Agent", names, agent.name, selectAgent),
    h("nav", { "aria-label": "Views" }, links),
    h(
      "div",
      { class: "account" },
      h("span", { class: "muted" }, `${agent.caller} · v${version}`),
      renderIconButton("theme", "Switch between light and dark", switchTheme),
      renderIconButton("leave", "Sign out", () => signOut().then(initialize)),
    ),
  );
}

/** A theme that equals the system's is not stored, so that the console follows the system again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(THEME_STORAGE_KEY) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(THEME_STORAGE_KEY);
  else localStorage.setItem(THEME_STORAGE_KEY, next);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_STORAGE_KEY) ?? "";
}

addEventListener("hashchange", () =>
  location.hash.startsWith("#ticket=") ? initialize() : agents.length && renderRoute(),
);
addEventListener("signedout", () => agents.length && initialize());
applyTheme();
initialize();
