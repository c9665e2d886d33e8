// Runs granted programs as confined child processes with streaming pipes.

/** @import { SpawnOptions } from "./documents.js" */
import { Child as WireChild } from "a2a-host:plugin/process@0.1.0";

import { PluginError, callHost, lowerText } from "./error.js";
import { LineSplitter } from "./lines.js";
import { drop, turnState, pollUntil } from "./wait.js";

const READ_BYTES = BigInt(64 << 10);

/**
 * A running program, identified by its granted name. Closing the object kills its whole process tree, and the end of
 * the turn closes it. `for await` yields the lines of its stdout.
 *
 * Input is buffered and written while output is read, so a large write cannot deadlock.
 */
export class Child {
  #program;
  #handle;
  #stdin;
  #stdout;
  /** @type {Uint8Array[]} */
  #queue = [];
  #isStdinClosing = false;
  #isClosed = false;
  #lines = new LineSplitter();

  /**
   * @param {string} program
   * @param {string[]} [args]
   * @param {SpawnOptions & { env?: Record<string, string>, keep?: boolean }} [options] With `keep` the child outlives
   *   the turn.
   */
  constructor(program, args = [], { env = {}, keep = false, ...options } = {}) {
    this.#program = lowerText(program);
    /** @type {[string, string][]} */
    const variables = Object.entries(env).map(([name, value]) => [name, lowerText(value)]);
    const command = { program, args: args.map(lowerText), env: variables, options: JSON.stringify(options) };
    this.#handle = callHost(() => WireChild.spawn(command));
    this.#stdin = this.#handle.stdin();
    this.#stdout = this.#handle.stdout();
    if (!keep) turnState.openResources.add(this);
  }

  get #openHandle() {
    if (this.#isClosed) throw new Error(`${this.#program} is closed; a child outlives its turn only with keep`);
    return this.#handle;
  }

  /** @param {string | Uint8Array} data */
  write(data) {
    this.#queue.push(data instanceof Uint8Array ? data.slice() : new TextEncoder().encode(lowerText(data)));
    this.#flushStdin();
  }

  /**
   * Writes one line of JSON.
   * @param {unknown} value
   */
  writeJson(value) {
    this.write(`${JSON.stringify(value)}\n`);
  }

  /** Closes stdin after all buffered input is written. */
  closeStdin() {
    this.#isStdinClosing = true;
    this.#flushStdin();
  }

  /** Waits for a line of stdout, and returns it without its line ending. Null at the end of the stream. */
  async readLine() {
    const line = await pollUntil(() => {
      for (;;) {
        const bufferedLine = this.#lines.takeLine();
        if (bufferedLine !== undefined) return bufferedLine;
        const chunk = this.#readAvailable();
        if (chunk === undefined) return undefined;
        if (chunk === null) return this.#lines.end(), this.#lines.takeLine() ?? null;
        this.#lines.push(chunk);
      }
    });
    return line ?? null;
  }

  async *[Symbol.asyncIterator]() {
    for (let line; (line = await this.readLine()) !== null; ) yield line;
  }

  /** Returns all of stdout. Use this method instead of reading lines. */
  async text() {
    const decoder = new TextDecoder();
    let text = "";
    for (let chunk; (chunk = await pollUntil(() => this.#readAvailable())); ) {
      text += decoder.decode(chunk, { stream: true });
    }
    return text + decoder.decode();
  }

  /** Undefined while the child runs; 128 plus the signal number if a signal terminated it. */
  get exitCode() {
    return this.#openHandle.exitCode();
  }

  /** The port on 127.0.0.1 of a child that was started with `listen`. */
  get port() {
    return this.#openHandle.port();
  }

  get stderrTail() {
    return this.#openHandle.stderrTail();
  }

  /** Closes stdin, discards stdout, waits for the child to exit, and throws unless the exit code is 0. */
  async check() {
    const code = await this.#waitForExit({});
    const details = { stderr: this.stderrTail };
    if (code) throw new PluginError("unavailable", `${this.#program} exited with code ${code}`, { details });
  }

  /**
   * Like `check`, but waits at most `timeoutMs`, ignores cancellation, and returns the exit code.
   * @param {number} timeoutMs
   */
  finish(timeoutMs) {
    return this.#waitForExit({ timeoutMs, cancelable: false });
  }

  close() {
    if (this.#isClosed) return;
    this.#isClosed = true;
    turnState.openResources.delete(this);
    [this.#stdin, this.#stdout, this.#handle].forEach(drop);
    this.#stdin = this.#stdout = undefined;
  }

  /** @param {Parameters<typeof pollUntil>[1]} options */
  #waitForExit(options) {
    this.closeStdin();
    return pollUntil(() => (this.#readAvailable(), this.exitCode), options);
  }

  /** Reads without waiting. Returns undefined if no data is available, and null at the end of the stream. */
  #readAvailable() {
    this.#flushStdin();
    try {
      const chunk = this.#stdout?.read(READ_BYTES) ?? null;
      if (chunk?.length === 0) return undefined;
      if (chunk) turnState.lastChildIoTime = performance.now();
      return chunk;
    } catch (/** @type {any} */ error) {
      drop(error.payload.val);
      drop(this.#stdout);
      this.#stdout = undefined;
      return null;
    }
  }

  #flushStdin() {
    try {
      // The capacity is 0 until the previous write is flushed.
      for (let capacity; this.#stdin && (capacity = Number(this.#stdin.checkWrite())); ) {
        const next = this.#queue.shift();
        if (!next) return this.#isStdinClosing ? this.#dropStdin() : undefined;
        if (next.length > capacity) this.#queue.unshift(next.subarray(capacity));
        this.#stdin.write(next.slice(0, capacity));
        this.#stdin.flush();
        turnState.lastChildIoTime = performance.now();
      }
    } catch (/** @type {any} */ error) {
      // The child has closed its stdin, and its exit code gives the cause.
      drop(error.payload.val);
      this.#dropStdin();
    }
    if (!this.#stdin) this.#queue = [];
  }

  #dropStdin() {
    drop(this.#stdin);
    this.#stdin = undefined;
  }
}

/**
 * Runs a program to completion, and returns its stdout. Throws unless the exit code is 0.
 * @param {string} program
 * @param {string[]} [args]
 * @param {{ input?: string | Uint8Array, env?: Record<string, string> }} [options]
 */
export async function run(program, args = [], { input, env } = {}) {
  const child = new Child(program, args, { env });
  try {
    if (input) child.write(input);
    child.closeStdin();
    const output = await child.text();
    await child.check();
    return output;
  } finally {
    child.close();
  }
}
