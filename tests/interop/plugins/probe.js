// Uses each part of the JavaScript layer. A message is a command and its argument. probe.py has most of them.

import { Child, PluginError, define, events, run, successful } from "#a2a-host";

/** @type {Child | undefined} */
let persistentChild;

/** @type {import("#a2a-host").Plugin<{ url: string, apiKey?: string }>} */
const probe = {
  manifest: {
    name: "probe",
    version: "0.1.0",
    description: "Uses each part of its layer",
    lifetime: "session",
    settings: {
      properties: {
        url: { type: "string", description: "The service", default: "http://service.test" },
        apiKey: { type: "string", writeOnly: true },
      },
    },
  },

  needs: ({ url }) => ({
    http: [url],
    programs: ["cat", "sh", "tr"].map((name) => ({ name })),
    secrets: [{ name: "apiKey", origin: url, variable: "PROBE_KEY", optional: true }],
  }),

  async execute(turn, { url }, { secrets: { apiKey } }) {
    const [command] = turn.message.text.split(" ");
    const argument = turn.message.text.slice(command.length + 1);
    const get = async (/** @type {string} */ target) => (await successful(fetch(target))).text();
    const found = [];
    switch (command) {
      case "shout": {
        const child = new Child("tr", ["a-z", "A-Z"]);
        child.write(await get(`${url}/${argument}`));
        child.closeStdin();
        for await (const line of child) turn.text(`${line}!\n`);
        return;
      }
      case "get":
        return turn.text(await get(argument));
      case "many":
        while (found.length < Number(argument)) found.push(await get(`${url}/poem`));
        return turn.text(String(found.join("").length));
      case "size": {
        const reader = (await fetch(`${url}/bytes/${argument}`)).body?.getReader();
        let size = 0;
        for (let chunk; (chunk = (await reader?.read())?.value) instanceof Uint8Array; ) size += chunk.length;
        return turn.text(String(size));
      }
      case "events":
        for await (const { data } of events(await fetch(`${url}/count/${argument}`))) turn.text(`${data} `);
        return;
      case "abandon":
        while (found.length < Number(argument)) {
          await fetch(`${url}/poem`);
          await (await fetch(`${url}/bytes/200000`)).body?.cancel();
          const abort = new AbortController();
          const response = await fetch(`${url}/bytes/200000`, { signal: abort.signal });
          abort.abort();
          found.push(await response.text().catch((error) => error.name));
        }
        return turn.text([...new Set(found)].join());
      case "post": {
        const [headers, body] = [{ Authorization: `Bearer ${apiKey}` }, JSON.stringify("é".repeat(Number(argument)))];
        const response = await fetch(`${url}/events`, { method: "POST", headers, body });
        for await (const { name, data } of events(response)) found.push([name, data]);
        return turn.text(JSON.stringify(found));
      }
      case "lines":
        for await (const line of new Child("sh", ["-c", argument])) found.push(line);
        return turn.text(JSON.stringify(found));
      case "pipe":
        return turn.text(String((await run("cat", [], { input: "é".repeat(Number(argument)) })).length));
      case "count":
        return turn.text(await run("sh", ["-c", "wc -c"], { input: "é".repeat(Number(argument)) }));
      case "run":
        return turn.text(await run("sh", ["-c", argument]));
      case "keep":
        persistentChild ??= new Child("sh", ["-c", "i=0; while read x; do echo $((i+=1)); done"], { keep: true });
        persistentChild.write("\n");
        return turn.text(`${await persistentChild.readLine()}`);
      case "leave":
        await new Child("sh", ["-c", `echo; exec ${argument}`]).readLine();
        return;
      case "ask": {
        const answer = await turn.ask({ kind: "permission", tool: "rm", input: { path: argument } });
        return turn.text(answer.accepted ? "allowed" : `refused: ${answer.message.text}`);
      }
      case "recall":
        turn.text(JSON.stringify([turn.savedState(), turn.history(5).map((message) => message.text)]));
        return turn.saveState(argument);
      case "parts":
        await turn.sleep(1);
        turn.progress("copying");
        turn.trace({ kind: "tool_start", toolCallId: "1", toolName: "copy", arguments: {} });
        turn.artifact("copy", [...turn.message.parts.slice(1), { data: { task: turn.info.taskId } }]);
        turn.recordUsage("tiny", { input: 3, output: 4 });
        return turn.conclude(["copied"]);
      case "random":
        return turn.text(String(Math.random()));
      case "surrogate":
        return turn.text("a\ud800b");
      case "mistake":
        // @ts-expect-error The wrong argument type is deliberate.
        return turn.text(argument.length);
      default:
        throw new PluginError("rejected", `unknown command ${command}`);
    }
  },
};

export const executor = define(probe);
