// Write an a2a-host backend or skill: `export const executor = define({ manifest, execute })` in plugin.js.
//
// Once the task is canceled, output and waits throw a `PluginError` of the kind `stopped`, so a plugin handles
// cancellation by not catching that error.

import "./fetch.js";

export { PluginError } from "./error.js";
export { events, successful } from "./http.js";
export { lines } from "./lines.js";
export { define } from "./plugin.js";
export { Child, run } from "./process.js";
export { Turn } from "./turn.js";

/** @typedef {import("./documents.js").Environment} Environment */
/** @typedef {import("./documents.js").Manifest} Manifest */
/** @typedef {import("./documents.js").Needs} Needs */
/** @typedef {import("./message.js").Message} Message */
/** @typedef {import("./message.js").Part} Part */
/**
 * @template [Settings={}]
 * @typedef {import("./plugin.js").Plugin<Settings>} Plugin
 */
