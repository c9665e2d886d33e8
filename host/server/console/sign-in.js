// Signing in, by a link or with an operator's key.

import { BASE_URL, HttpError, fetchJson, apiKey, sendRequest } from "./api.js";
import { setChildren, h, createErrorBox } from "./dom.js";

const SESSION_URL = `${BASE_URL}/console/session`;

/** Removes the ticket from the URL, if there is one, and exchanges it for a session. */
export async function redeemTicket() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (!ticket) return;
  history.replaceState(null, "", location.pathname);
  apiKey.set((await fetchJson(SESSION_URL, { method: "POST", bearer: ticket })).key, localStorage);
}

export async function signOut() {
  // The key is cleared from the browser even if the host is unreachable.
  await sendRequest(SESSION_URL, { method: "DELETE" }).catch(() => {});
  apiKey.clear();
}

/**
 * @param {unknown} reason Why the last attempt failed, if there was one.
 * @param {() => unknown} onSignedIn
 */
export function showSignIn(reason, onSignedIn) {
  const errorBox = createErrorBox();
  const input = h("input", { id: "key", type: "password", required: true, autocomplete: "current-password" });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    errorBox.run(async () => {
      const bearer = input.value.trim();
      if (!/^[ -~]+$/.test(bearer)) throw new Error("A key has only ASCII characters.");
      await fetchJson(`${BASE_URL}/status`, { bearer }).catch((error) => {
        throw error instanceof HttpError && error.status === 403 ? new Error("This key is not an operator's.") : error;
      });
      apiKey.set(bearer, sessionStorage);
      onSignedIn();
    });
  };
  errorBox.show(reason);
  document.title = "Sign in · a2a-host";
  const form = h(
    "form",
    { class: "card", submit },
    h("img", { src: "console/icon.svg", alt: "", width: 40, height: 40 }),
    h("h1", {}, "Sign in to a2a-host"),
    errorBox.element,
    h("p", { class: "muted" }, "On the host's machine, this prints a link that signs you in:"),
    h("pre", {}, "a2a-host console"),
    h("label", { for: "key" }, "Or use an operator's key"),
    input,
    h("button", { class: "primary" }, "Sign in"),
  );
  setChildren(document.body, h("main", { class: "sign-in" }, form));
  input.focus();
}
