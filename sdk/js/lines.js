import { PluginError } from "./error.js";

export const MAX_LINE_LENGTH = 32 << 20;

/** Splits a byte stream into lines, which may end in LF, CRLF or CR. */
export class LineSplitter {
  #decoder = new TextDecoder();
  /** @type {string[]} */
  #completeLines = [];
  #nextIndex = 0;
  #partialLine = "";
  #isAfterCr = false;

  /** @param {Uint8Array} chunk */
  push(chunk) {
    const decoded = this.#decoder.decode(chunk, { stream: true });
    if (!decoded) return;
    const text = this.#isAfterCr && decoded.startsWith("\n") ? decoded.slice(1) : decoded;
    this.#isAfterCr = decoded.endsWith("\r");
    const lines = text.replaceAll("\r\n", "\n").replaceAll("\r", "\n").split("\n");
    lines[0] = this.#partialLine + lines[0];
    if (lines[0].length > MAX_LINE_LENGTH) throw createSizeError("a line");
    this.#partialLine = lines.pop() ?? "";
    this.#completeLines = this.#completeLines.slice(this.#nextIndex).concat(lines);
    this.#nextIndex = 0;
  }

  /** Marks the end of the stream, which completes an unterminated last line. */
  end() {
    const last = this.#partialLine + this.#decoder.decode();
    this.#partialLine = "";
    if (last) this.#completeLines.push(last);
  }

  takeLine() {
    return this.#nextIndex < this.#completeLines.length ? this.#completeLines[this.#nextIndex++] : undefined;
  }
}

/** @param {string} itemName */
export function createSizeError(itemName) {
  return new PluginError("unavailable", `${itemName} is longer than ${MAX_LINE_LENGTH >> 20} MB`);
}

/**
 * Yields the lines of a response body as they arrive.
 * @param {Response} response
 */
export async function* lines(response) {
  const [reader, splitter] = [response.body?.getReader(), new LineSplitter()];
  try {
    for (let isDone = !reader; !isDone; ) {
      const chunk = (await reader?.read())?.value;
      isDone = !chunk;
      if (chunk) splitter.push(chunk);
      else splitter.end();
      for (let line; (line = splitter.takeLine()) !== undefined; ) yield line;
    }
  } finally {
    reader?.cancel().catch(() => {});
  }
}
