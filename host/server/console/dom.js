// DOM construction helpers. A string always becomes a text node.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/** @param {(Child | Child[])[]} children */
const flattenChildren = (children) => children.flat().flatMap((child) => child || []);

/**
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function setChildren(parent, ...children) {
  parent.replaceChildren();
  for (const child of flattenChildren(children)) parent.append(child);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function value becomes a listener for the event of that name.
 * @param {(Child | Child[])[]} children
 */
function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  setChildren(element, ...children);
  return element;
}

/** @type {<K extends keyof HTMLElementTagNameMap>(tag: K, attributes?: Attributes, ...children: (Child | Child[])[]) => HTMLElementTagNameMap[K]} */
export const h = (tag, attributes = {}, ...children) =>
  initializeElement(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: (Child | Child[])[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  initializeElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const ICONS = {
  chat: "M4 5h16v11H10l-4 4v-4H4z",
  tasks: "M9 6h11M9 12h11M9 18h11M4 6h1M4 12h1M4 18h1",
  plugins: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  backends: "M3 12h4l3-7 4 14 3-7h4",
  attach: "M19 11l-7 7a4.5 4.5 0 0 1-6.4-6.4l7.4-7.4a3 3 0 0 1 4.3 4.3l-7.4 7.4a1.5 1.5 0 0 1-2.1-2.1l6.7-6.7",
  close: "M6 6l12 12M18 6L6 18",
  theme: "M12 4a8 8 0 1 0 8 9 6.5 6.5 0 0 1-8-9z",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
};

/** @param {keyof typeof ICONS} name */
export const renderIcon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

/** @type {(name: keyof typeof ICONS, label: string, click: () => unknown) => HTMLButtonElement} */
export const renderIconButton = (name, label, click) =>
  h("button", { type: "button", class: "quiet square", title: label, "aria-label": label, click }, renderIcon(name));

/** @typedef {"good" | "bad" | "warn" | "busy" | "plain"} Tone */

/** @type {(text: string, tone: Tone) => HTMLElement} */
export const renderBadge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

/** @type {(title: string, ...hint: Child[]) => HTMLElement} */
export const renderEmptyState = (title, ...hint) => h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, hint));

/** @type {(title: string, ...controls: Child[]) => HTMLElement} */
export const renderHeading = (title, ...controls) =>
  h("header", { class: "heading" }, h("h1", {}, title), h("div", { class: "row" }, controls));

/** @param {[string, Child][]} pairs Pairs without a value are omitted. */
export const renderDefinitionList = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

/**
 * @param {string} label
 * @param {[string, string][]} options Pairs of value and label.
 * @param {string | null} selectedValue
 * @param {(value: string) => void} onChange
 */
export function renderSelect(label, options, selectedValue, onChange) {
  const optionElements = options.map(([value, name]) =>
    h("option", { value, selected: value === selectedValue }, name),
  );
  return h("select", { "aria-label": label, change: (event) => onChange(event.target.value) }, optionElements);
}

/**
 * A link to an untrusted URL. Any scheme other than http, https or mailto is rendered as text.
 * @param {string} target
 * @param {Child[]} children
 */
export function renderExternalLink(target, ...children) {
  const url = URL.parse(target);
  if (!url || !["http:", "https:", "mailto:"].includes(url.protocol)) return h("span", { title: target }, children);
  return h("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, children);
}

/** An alert element that shows the latest error. */
export function createErrorBox() {
  const element = h("p", { class: "notice bad", role: "alert", hidden: true });
  /** @param {unknown} [error] Omit it to hide the element. */
  const show = (error) => {
    const text = error instanceof Error ? error.message : String(error ?? "");
    element.hidden = !text;
    if (element.textContent !== text) element.textContent = text;
  };
  /** @param {() => Promise<unknown>} action */
  const run = async (action) => {
    show();
    await action().catch(show);
  };
  return { element, show, run };
}

/**
 * Renders a polled list. An unchanged item keeps its element, and so its focus, selection and checkbox state.
 * @template T
 * @param {Element} parent
 * @param {(item: T) => Element} renderItem
 * @returns {(items: T[]) => void}
 */
export function createKeyedList(parent, renderItem) {
  /** @type {Map<string, Element>} */
  let rendered = new Map();
  return (items) => {
    const previous = rendered;
    const focusedId = parent.contains(document.activeElement) && document.activeElement?.id;
    rendered = new Map(
      items.map((item) => [JSON.stringify(item), previous.get(JSON.stringify(item)) ?? renderItem(item)]),
    );
    for (const [key, element] of previous) if (!rendered.has(key)) element.remove();
    [...rendered.values()].forEach((element, index) => {
      if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
    });
    if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
  };
}
