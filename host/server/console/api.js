// The client of the host's HTTP API.

/** @typedef {{text?: string, raw?: string, url?: string, data?: any, mediaType?: string, filename?: string}} Part */
/** @typedef {{messageId: string, role: string, parts: Part[]}} Message */
/** @typedef {{state: string, timestamp: string, message?: Message}} Status */
/** @typedef {{artifactId: string, name: string, parts: Part[], metadata?: any, extensions?: string[]}} Artifact */
/** @typedef {{id: string, contextId: string, status: Status, history?: Message[], metadata?: any}} Task */
/** @typedef {{task?: Task, message?: Message, statusUpdate?: {status: Status, metadata?: any}, artifactUpdate?: {artifact: Artifact}}} StreamUpdate */
/** @typedef {{id: string, name: string, description: string, examples?: string[]}} Skill */
/** @typedef {{name: string, url: string, caller: string, backend: string}} Agent */

/**
 * The arguments of a view. `signal` aborts when the operator leaves the view.
 * @typedef {{agent: Agent, id: string | undefined, query: URLSearchParams, signal: AbortSignal}} ViewContext
 */

/** The URL of the host or of one agent, including any path prefix of a proxy. */
export const BASE_URL = location.origin + location.pathname.replace(/\/console$/, "");

const API_KEY_STORAGE_KEY = `a2a-host key ${BASE_URL}`;
const RETRY_DELAY_MS = 1000;

/** A session key from a sign-in link is shared by all tabs. A typed key never expires, so it is stored per tab. */
export const apiKey = {
  get: () => sessionStorage.getItem(API_KEY_STORAGE_KEY) ?? localStorage.getItem(API_KEY_STORAGE_KEY),
  /** @type {(value: string, storage: Storage) => void} */
  set(value, storage) {
    sessionStorage.removeItem(API_KEY_STORAGE_KEY);
    storage.setItem(API_KEY_STORAGE_KEY, value);
  },
  clear: () =>
    (sessionStorage.getItem(API_KEY_STORAGE_KEY) ? sessionStorage : localStorage).removeItem(API_KEY_STORAGE_KEY),
};

export class HttpError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @typedef {{method?: string, body?: unknown, bearer?: string, headers?: Record<string, string>, signal?: AbortSignal}} RequestOptions */

/** @type {(url: string, options?: RequestOptions) => Promise<Response>} */
export async function sendRequest(url, { body, bearer, signal, ...options } = {}) {
  const token = bearer ?? apiKey.get();
  const headers = new Headers({ "A2A-Version": "1.0", "Content-Type": "application/json", ...options.headers });
  if (token) headers.set("Authorization", `Bearer ${token}`);
  const method = options.method ?? (body === undefined ? "GET" : "POST");
  const response = await fetch(url, { method, headers, signal, body: JSON.stringify(body) }).catch((cause) => {
    throw new Error("The host cannot be reached.", { cause });
  });
  if (response.ok) return response;
  if (response.status === 401 && !bearer) dispatchEvent(new Event("signedout"));
  const { error } = await response.json().catch(() => ({}));
  throw new HttpError(error?.message ?? error ?? `The host answered with status ${response.status}.`, response.status);
}

/** @type {(url: string, options?: RequestOptions) => Promise<any>} */
export const fetchJson = async (url, options) => (await sendRequest(url, options)).json();

/** @type {(agent: Agent, view: string, id?: string) => string} */
export const buildRoute = (agent, view, id) =>
  `#/${[agent.name, view, ...(id ? [id] : [])].map(encodeURIComponent).join("/")}`;

/** @type {(agent: Agent, id: string) => string} */
export const getTaskUrl = (agent, id) => `${agent.url}/api/a2a/tasks/${encodeURIComponent(id)}`;

/** `crypto.randomUUID` is unavailable on a page served over plain HTTP. */
export const generateId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/**
 * Returns once the task is stored. Its events come from `followTask`.
 * @param {Agent} agent
 * @param {{parts: Part[], contextId: string, taskId?: string, metadata?: object}} message
 * @returns {Promise<StreamUpdate>}
 */
export function sendMessage(agent, message) {
  const configuration = { returnImmediately: true, historyLength: 0 };
  const body = { message: { ...message, messageId: generateId(), role: "ROLE_USER" }, configuration };
  return fetchJson(`${agent.url}/a2a/rest/message:send`, { body });
}

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Runs `action` immediately, and then every `ms` while the page is visible.
 * @param {AbortSignal} signal
 * @param {number} ms
 * @param {() => Promise<unknown>} action
 * @param {(error?: unknown) => void} reportError
 */
export async function poll(signal, ms, action, reportError) {
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    if (isFirst || !document.hidden) await action().then(() => reportError(), reportError);
    await sleep(ms);
  }
}

/**
 * Yields a task's events after `lastEventId`, each with its id. The first is a snapshot of the task at that event.
 * @param {string} url The task's URL.
 * @param {string} lastEventId
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<[StreamUpdate, string], void>}
 */
export async function* readEvents(url, lastEventId, signal) {
  const response = await sendRequest(`${url}/events`, { headers: { "Last-Event-ID": lastEventId }, signal });
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let [partialLine, eventId] = ["", lastEventId];
  try {
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const lines = chunk.value.split("\n");
      lines[0] = partialLine + lines[0];
      partialLine = lines.pop() ?? "";
      for (const line of lines) {
        if (line.startsWith("id: ")) eventId = line.slice(4);
        if (!line.startsWith("data: ")) continue;
        const update = JSON.parse(line.slice(6));
        if (update.error) throw new Error(update.error.message);
        yield [update, eventId];
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/**
 * Passes each of a task's events to `onUpdate` once, and reconnects after a lost connection.
 * @param {string} url The task's URL.
 * @param {AbortSignal} signal
 * @param {(update: StreamUpdate) => boolean} onUpdate Returns whether the task has ended.
 * @param {(error?: unknown) => void} reportError
 */
export async function followTask(url, signal, onUpdate, reportError) {
  let lastEventId = "";
  while (!signal.aborted) {
    try {
      for await (const [update, eventId] of readEvents(url, lastEventId, signal)) {
        reportError();
        if (eventId === lastEventId) continue;
        lastEventId = eventId;
        if (onUpdate(update)) return;
      }
    } catch (error) {
      if (error instanceof HttpError && error.status < 500 && error.status !== 429) return reportError(error);
      reportError(error instanceof HttpError ? error : "The connection was lost. Trying again…");
    }
    await sleep(RETRY_DELAY_MS);
  }
}
