// A conversation with an agent. The route has the context id, and the host stores everything else.

import { buildRoute, fetchJson, generateId, sendMessage, getTaskUrl } from "./api.js";
import { Composer } from "./composer.js";
import { setChildren, h, renderHeading, renderSelect } from "./dom.js";
import { Timeline } from "./timeline.js";

/** @import { Part, ViewContext, Skill, Task } from "./api.js" */

const PAGE_SIZE = 20;

/** The unsent message of each agent, retained across view changes. @type {Map<string, Composer["draft"]>} */
const drafts = new Map();

/** @param {ViewContext} place */
export function renderChatView({ agent, id, signal }) {
  const storageKey = `a2a-host chat ${agent.url}`;
  const contextId = id ?? sessionStorage.getItem(storageKey) ?? generateId();
  sessionStorage.setItem(storageKey, contextId);
  history.replaceState(null, "", buildRoute(agent, "chat", contextId));

  const turns = h("div", { class: "turns" });
  const welcome = h("div", { class: "welcome" });
  const earlierButton = h("button", { class: "quiet", hidden: true }, "Show earlier messages");
  const column = h("div", { class: "column" }, earlierButton, turns, welcome);
  const scroller = h("div", { class: "messages" }, column);
  const resumeAutoScroll = enableAutoScroll(scroller, column, signal);
  const skillSelect = renderSelect("Who answers", [["", agent.backend]], "", () => {});
  const composer = new Composer(skillSelect, submitMessage);
  composer.draft = drafts.get(agent.url) ?? composer.draft;
  signal.addEventListener("abort", () => drafts.set(agent.url, composer.draft));
  /** @type {Set<Timeline>} */
  const running = new Set();

  /** @param {Task} task */
  function renderTurn({ id }) {
    const timeline = new Timeline(agent, { id, contextId, caller: agent.caller }, signal);
    const updateCancelButton = () =>
      composer.setRunning(running.size ? () => [...running].at(-1)?.cancel() : undefined);
    timeline.footer.append(h("a", { href: buildRoute(agent, "tasks", id) }, "Details"));
    timeline.onChange = () => moveFocus(timeline.element, composer.textArea);
    running.add(timeline);
    updateCancelButton();
    timeline.follow().finally(() => (running.delete(timeline), updateCancelButton()));
    return timeline.element;
  }

  /** @param {Part[]} parts */
  async function submitMessage(parts) {
    const { task } = await sendMessage(agent, {
      contextId,
      parts,
      metadata: skillSelect.value ? { skill: skillSelect.value } : undefined,
    });
    resumeAutoScroll();
    if (task) turns.append(renderTurn(task));
    // A message response has no task id, although the host created a task.
    else turns.append(renderTurn((await fetchTaskPage("", 1)).tasks[0]));
  }

  /** @type {(pageToken: string, pageSize: number) => Promise<{tasks: Task[], nextPageToken: string}>} */
  function fetchTaskPage(pageToken, pageSize) {
    const query = new URLSearchParams({ contextId, pageToken, pageSize: String(pageSize), historyLength: "0" });
    return fetchJson(`${agent.url}/a2a/rest/tasks?${query}`, { signal });
  }

  /** @param {string} token */
  async function loadEarlierTasks(token) {
    earlierButton.hidden = true;
    const { tasks, nextPageToken } = await fetchTaskPage(token, PAGE_SIZE);
    // Task ids sort by creation time.
    turns.prepend(...tasks.toSorted((a, b) => (a.id < b.id ? -1 : 1)).map(renderTurn));
    earlierButton.hidden = !nextPageToken;
    earlierButton.onclick = () => composer.errorBox.run(() => loadEarlierTasks(nextPageToken));
    return tasks[0];
  }

  /** @type {(skill: Skill, example: string) => HTMLElement} */
  function renderSuggestion(skill, example) {
    const click = () => {
      [skillSelect.value, composer.textArea.value] = [skill.id, example];
      composer.textArea.focus();
    };
    return h("button", { click }, h("strong", {}, skill.name), h("span", { class: "muted" }, example));
  }

  composer.errorBox.run(async () => {
    const [card, lastTask] = await Promise.all([fetchAgentCard(agent.url, signal), loadEarlierTasks("")]);
    const skills = /** @type {Skill[]} */ (card.skills);
    setChildren(skillSelect, h("option", { value: "" }, `${card.name} (${agent.backend})`));
    skillSelect.append(
      h(
        "optgroup",
        { label: "Skills" },
        skills.map(({ id, name }) => h("option", { value: id }, name)),
      ),
    );
    const examples = skills.flatMap(
      (skill) => skill.examples?.slice(0, 1).map((text) => renderSuggestion(skill, text)) ?? [],
    );
    const introduction = [h("h2", {}, card.name), h("p", { class: "muted" }, card.description)];
    setChildren(welcome, introduction, h("div", { class: "suggestions" }, examples.slice(0, 6)));
    const lastSkill = lastTask && (await fetchJson(getTaskUrl(agent, lastTask.id), { signal })).task.skill;
    if (skills.some(({ id }) => id === lastSkill)) skillSelect.value = lastSkill;
  });

  const newChatButton = h(
    "button",
    { click: () => (location.hash = buildRoute(agent, "chat", generateId())) },
    "New chat",
  );
  return h("section", { class: "chat" }, renderHeading("Chat", newChatButton), scroller, composer.element);
}

/** Returns the extended card, if the agent has one. @type {(url: string, signal: AbortSignal) => Promise<any>} */
async function fetchAgentCard(url, signal) {
  const card = await fetchJson(`${url}/.well-known/agent-card.json`, {
    signal,
    headers: { "Cache-Control": "no-cache" },
  });
  return card.capabilities.extendedAgentCard ? fetchJson(`${url}/a2a/rest/extendedAgentCard`, { signal }) : card;
}

/**
 * Moves the focus to an open input request, and back to the text area. The request's container gets the focus, not
 * its first button, so that an accidental Enter approves nothing.
 * @type {(timeline: HTMLElement, text: HTMLTextAreaElement) => void}
 */
function moveFocus(timeline, text) {
  const [question, focused] = [timeline.querySelector(".question.open"), document.activeElement];
  const isFocusLost = focused === document.body || focused?.matches(".question:not(.open)");
  if (question instanceof HTMLElement) {
    if (isFocusLost || (focused === text && !text.value)) question.focus({ preventScroll: true });
  } else if (isFocusLost && matchMedia("(pointer: fine)").matches && getSelection()?.isCollapsed) text.focus();
}

/**
 * Scrolls to the end as the content grows, unless the user has scrolled up. Returns a function that resumes scrolling.
 * @type {(scroller: HTMLElement, content: HTMLElement, signal: AbortSignal) => () => void}
 */
function enableAutoScroll(scroller, content, signal) {
  let [isFollowing, lastTop] = [true, 0];
  scroller.addEventListener("scroll", () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    isFollowing = scrollHeight - scrollTop - clientHeight < 8 || (isFollowing && scrollTop >= lastTop);
    lastTop = scrollTop;
  });
  const observer = new ResizeObserver(() => {
    if (isFollowing && content.querySelector(".timeline")) scroller.scrollTo(0, scroller.scrollHeight);
  });
  [scroller, content].forEach((element) => observer.observe(element));
  signal.addEventListener("abort", () => observer.disconnect());
  return () => (isFollowing = true);
}
