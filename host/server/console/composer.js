// The message input form.

import { setChildren, h, renderIconButton, createErrorBox } from "./dom.js";
import { formatBytes } from "./format.js";

/** @import { Part } from "./api.js" */

/** @type {(file: File) => Promise<Part>} */
const readFilePart = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.onload = () => {
      const raw = String(reader.result).split(",")[1] ?? "";
      resolve({ raw, filename: file.name, mediaType: file.type || "application/octet-stream" });
    };
    reader.readAsDataURL(file);
  });

export class Composer {
  /** @type {File[]} */
  #files = [];
  /** Set while a task runs. @type {(() => unknown) | undefined} */
  #cancel;
  #isSending = false;
  #attachmentList = h("ul", { class: "row attached" });
  #sendButton = h("button", { class: "primary" }, "Send");
  #cancelButton = h("button", { type: "button", hidden: true, title: "Esc", click: () => this.#cancel?.() }, "Cancel");
  errorBox = createErrorBox();
  textArea = h("textarea", { rows: 1, placeholder: "Write a message", "aria-label": "Message" });

  /**
   * @param {HTMLElement} skillSelect Selects the backend or skill.
   * @param {(parts: Part[]) => Promise<void>} onSubmit
   */
  constructor(skillSelect, onSubmit) {
    const fileInput = h("input", { type: "file", multiple: true, hidden: true });
    fileInput.addEventListener("change", () => {
      this.#attachFiles(fileInput.files);
      fileInput.value = "";
    });
    const listeners = {
      submit: (/** @type {Event} */ event) => (event.preventDefault(), this.#submit(onSubmit)),
      paste: (/** @type {ClipboardEvent} */ event) => this.#attachFiles(event.clipboardData?.files),
      dragover: (/** @type {DragEvent} */ event) => event.preventDefault(),
      drop: (/** @type {DragEvent} */ event) => this.#attachFiles(event.dataTransfer?.files) && event.preventDefault(),
    };
    this.textArea.addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape") this.#cancel?.();
      if (event.key !== "Enter" || event.shiftKey) return;
      event.preventDefault();
      this.#submit(onSubmit);
    });
    const attachButton = renderIconButton("attach", "Attach files", () => fileInput.click());
    const toolbar = h(
      "div",
      { class: "row tools" },
      attachButton,
      fileInput,
      skillSelect,
      this.#sendButton,
      this.#cancelButton,
    );
    this.element = h(
      "form",
      { class: "composer", ...listeners },
      this.errorBox.element,
      this.#attachmentList,
      this.textArea,
      toolbar,
    );
  }

  get draft() {
    return { text: this.textArea.value, files: this.#files };
  }

  set draft({ text, files }) {
    this.textArea.value = text;
    this.#setFiles(files);
  }

  /** @param {(() => unknown) | undefined} cancel Cancels the running task, if there is one. */
  setRunning(cancel) {
    this.#cancel = cancel;
    [this.#sendButton.hidden, this.#cancelButton.hidden] = [Boolean(cancel), !cancel];
  }

  /** @param {FileList | null | undefined} files */
  #attachFiles(files) {
    this.#setFiles([...this.#files, ...(files ?? [])]);
    return Boolean(files?.length);
  }

  /** @param {File[]} files */
  #setFiles(files) {
    this.#files = files;
    const chips = files.map((file) => {
      const remove = () => (this.#setFiles(files.filter((other) => other !== file)), this.textArea.focus());
      return h(
        "li",
        {},
        `${file.name} · ${formatBytes(file.size)}`,
        renderIconButton("close", `Remove ${file.name}`, remove),
      );
    });
    setChildren(this.#attachmentList, chips);
  }

  /** A rejected message stays in the form. @param {(parts: Part[]) => Promise<void>} onSubmit */
  async #submit(onSubmit) {
    const [text, files] = [this.textArea.value, this.#files];
    if (this.#cancel || this.#isSending || !(text.trim() || files.length)) return;
    this.#isSending = true;
    await this.errorBox.run(async () => {
      await onSubmit([...(text.trim() ? [{ text }] : []), ...(await Promise.all(files.map(readFilePart)))]);
      // The user may have typed more during the request.
      if (this.textArea.value.startsWith(text)) this.textArea.value = this.textArea.value.slice(text.length);
      this.#setFiles(this.#files.filter((file) => !files.includes(file)));
    });
    this.#isSending = false;
  }
}
