// The input request of a paused task: a permission request, a question or a sign-in.

import { renderBadge, setChildren, h, renderExternalLink, createErrorBox } from "./dom.js";
import { escapeInvisible } from "./format.js";
import { renderFields } from "./parts.js";

/** @import { Message, Part } from "./api.js" */
/** @typedef {{text: string, options: string[]}} Prompt */
/** @typedef {{optionId: string, label: string}} AnswerOption */

export class InputRequestView {
  #controls = h("fieldset");
  #errorBox = createErrorBox();

  /**
   * @param {Message} message
   * @param {((parts: Part[]) => Promise<unknown>) | string} answer Or the name of the only caller who can answer.
   */
  constructor(message, answer) {
    const { interaction, interactionId, options } = message.parts.find((part) => part.data?.interaction)?.data ?? {};
    this.id = message.messageId;
    this.kind = interaction.kind;
    /** @type {(data: object, text?: string) => void} */
    this.reply = async (data, text) => {
      if (typeof answer === "string") return;
      this.#controls.disabled = true;
      await this.#errorBox.run(() => answer([...(text ? [{ text }] : []), { data: { ...data, interactionId } }]));
      this.#controls.disabled = false;
    };
    const [title, body, controls] = this.#renderInteraction(interaction, options ?? []);
    this.header = h("header", {}, h("strong", {}, title));
    this.body = h("div", { class: "asked" }, body);
    setChildren(
      this.#controls,
      typeof answer === "string" ? h("p", { class: "muted" }, `Only ${answer} can answer.`) : controls,
    );
    const attributes = { class: "question open", role: "group", "aria-label": title, tabindex: -1 };
    this.element = h("div", attributes, this.header, this.body, this.#controls, this.#errorBox.element);
  }

  /** @type {(interaction: any, options: AnswerOption[]) => [string, HTMLElement[], HTMLElement[]]} */
  #renderInteraction({ kind, tool, input, prompts, text, url }, options) {
    const decline = h("button", { click: () => this.reply({ declined: true }) }, "Decline");
    if (kind === "permission") {
      const reason = h("input", { placeholder: "Reason, if you deny it", "aria-label": "Reason for denying" });
      const allow = h("button", { class: "primary", click: () => this.reply({ optionId: "allow" }) }, "Allow");
      const deny = h("button", { click: () => this.reply({ optionId: "deny" }, reason.value.trim()) }, "Deny");
      const persistentOptions = options
        .filter(({ optionId }) => optionId.startsWith("allow_"))
        .map(({ optionId, label }) => h("button", { click: () => this.reply({ optionId }) }, escapeInvisible(label)));
      return [
        `Allow ${escapeInvisible(tool)}?`,
        [renderFields(input)],
        [h("div", { class: "row" }, allow, deny, reason, persistentOptions)],
      ];
    }
    if (kind === "auth") {
      const done = h("button", { class: "primary", click: () => this.reply({}, "done") }, "I have signed in");
      const link = h("p", {}, url && renderExternalLink(url, escapeInvisible(url)));
      return ["Sign-in needed", [h("p", { class: "plain" }, text), link], [h("div", { class: "row" }, done, decline)]];
    }
    const promptElements = prompts.map((/** @type {Prompt} */ prompt) =>
      h("p", { class: "plain prompt" }, prompt.text),
    );
    return ["Question", promptElements, [this.#renderForm(prompts, decline)]];
  }

  /** With one prompt, an option is sent at once. @type {(prompts: Prompt[], decline: HTMLButtonElement) => HTMLElement} */
  #renderForm(prompts, decline) {
    const inputs = prompts.map(({ text }) =>
      h("input", { required: true, placeholder: "Your answer", "aria-label": text }),
    );
    const sendAnswers = () => {
      const answers = prompts.map(({ text }, index) => [text, inputs[index].value]);
      const lines = answers.map((pair) => (prompts.length > 1 ? pair.join(" ") : pair[1]));
      this.reply({ answers: Object.fromEntries(answers) }, lines.join("\n"));
    };
    const groups = prompts.flatMap(({ text, options }, index) => {
      const selectOption = (/** @type {string} */ option) => {
        inputs[index].value = option;
        if (prompts.length === 1) sendAnswers();
      };
      const buttons = options.map((option) =>
        h("button", { type: "button", click: () => selectOption(option) }, option),
      );
      return [h("p", { class: "plain" }, text), h("div", { class: "row" }, buttons, inputs[index])];
    });
    decline.type = "button";
    const submit = (/** @type {Event} */ event) => (event.preventDefault(), sendAnswers());
    return h(
      "form",
      { submit },
      groups,
      h("div", { class: "row" }, h("button", { class: "primary" }, "Answer"), decline),
    );
  }

  /** Called when the task resumes or ends, regardless of who answered. */
  close() {
    this.element.classList.remove("open");
    const body = this.kind === "permission" && h("details", {}, h("summary", {}, this.header), this.body);
    setChildren(this.element, body || [this.header, this.body]);
  }

  /** @param {Message | undefined} reply */
  showReply(reply) {
    const data = reply?.parts.find((part) => part.data)?.data ?? {};
    const text = reply?.parts.map((part) => part.text ?? "").join("");
    if (!reply) this.header.append(renderBadge("Not answered", "plain"));
    else if (data.declined) this.header.append(renderBadge("Declined", "plain"));
    else if (data.optionId?.startsWith("allow")) this.header.append(renderBadge("Allowed", "good"));
    else if (data.optionId === "deny") this.header.append(renderBadge("Denied", "bad"));
    else this.header.append(renderBadge("Answered", "plain"));
    const replyText = text || Object.values(data.answers ?? {}).join("\n");
    if (replyText) this.element.append(h("p", { class: "plain reply" }, replyText));
  }
}
