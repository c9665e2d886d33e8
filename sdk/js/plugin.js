/** @import { Turn as WireTurn } from "a2a-host:plugin/streaming@0.1.0" */
/** @import { Environment, Manifest, Needs } from "./documents.js" */
import { lowerError } from "./error.js";
import { Turn } from "./turn.js";
import { endTurn, turnState } from "./wait.js";

/**
 * A backend or a skill. The module's variables belong to one instance, which runs one turn at a time for one caller.
 * @template Settings
 * @typedef {object} Plugin
 * @property {Manifest} manifest
 * @property {(settings: Settings) => Needs} [needs] Validates the settings and returns the permissions that they
 *   require. Runs with no capabilities.
 * @property {(settings: Settings, environment: Environment) => void | Promise<void>} [initialize] Runs once for each
 *   instance.
 * @property {(turn: Turn, settings: Settings, environment: Environment) => void | Promise<void>} execute Runs one
 *   turn. Returning completes the task.
 * @property {() => void | Promise<void>} [shutdown] Lets children that were started with `keep` exit cleanly before an
 *   idle instance is dropped.
 */

/**
 * Creates the component's executor.
 * @template Settings
 * @param {Plugin<Settings>} plugin
 */
export function define(plugin) {
  // This check runs at build time, so that an invalid plugin fails the build.
  if (!plugin.manifest?.name || !plugin.execute) throw new TypeError("a plugin needs manifest.name and execute");
  const schema = { type: "object", properties: {}, ...plugin.manifest.settings };
  const manifest = JSON.stringify({ ...plugin.manifest, settings: schema });
  const defaults = Object.fromEntries(
    Object.entries(schema.properties).map(([name, property]) => [name, property.default]),
  );
  /** @type {(json: string) => Settings} */
  const parseSettings = (json) => ({ ...defaults, ...JSON.parse(json) });
  /** @type {[Settings, Environment]} */
  let instance;

  return {
    describe: () => manifest,
    needs: wrapExport((/** @type {string} */ settings) =>
      JSON.stringify(plugin.needs?.(parseSettings(settings)) ?? {}),
    ),
    initialize: wrapExport(async (/** @type {string} */ settings, /** @type {string} */ environment) => {
      instance = [parseSettings(settings), JSON.parse(environment)];
      await plugin.initialize?.(...instance);
    }),
    execute: wrapExport(async (/** @type {WireTurn} */ turn) => {
      turnState.turn = turn;
      try {
        const result = await plugin.execute(new Turn(turn), ...instance);
        if (result !== undefined) throw new TypeError("execute must return nothing; answer with turn.text");
      } finally {
        endTurn();
      }
    }),
    shutdown: async () => void (await plugin.shutdown?.()),
  };
}

/**
 * Converts any thrown value into a WIT error, because the bindings trap on an `Error` and return any other thrown value
 * as the function's error.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...args: Arguments) => Result} callback
 */
function wrapExport(callback) {
  return async (/** @type {Arguments} */ ...args) => {
    try {
      return await callback(...args);
    } catch (error) {
      throw lowerError(error);
    }
  };
}
