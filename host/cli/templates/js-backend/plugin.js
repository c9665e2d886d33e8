import { define } from "#a2a-host";

/** @type {import("#a2a-host").Plugin<{ prefix: string }>} */
const backend = {
  manifest: {
    name: "my-plugin",
    version: "0.1.0",
    description: "A plugin for a2a-host",
    // An instance serves one task. It can also be reused for a session, or for a caller.
    lifetime: "task",
    // A JSON Schema for the operator's `config`.
    settings: {
      properties: {
        prefix: { type: "string", description: "What each answer begins with.", default: "You said: " },
      },
    },
  },

  // Request permissions here: origins, programs, directories and secrets.
  needs: () => ({}),

  async execute(turn, settings) {
    // Each call streams a chunk of the answer.
    turn.text(settings.prefix + turn.message.text);
  },
};

export const executor = define(backend);
