import { PluginError, define } from "#a2a-host";

export const executor = define({
  manifest: {
    name: "my-plugin",
    version: "0.1.0",
    description: "A plugin for a2a-host",
    skills: [
      { id: "my-plugin", name: "Word count", description: "Counts the words in a text", examples: ["How many words?"] },
    ],
  },

  async execute(turn) {
    const words = turn.message.text.match(/\S+/g);
    if (!words) throw new PluginError("rejected", "Send some text.");
    turn.text(`Words: ${words.length}`);
  },
});
