// Lets the tests call a JavaScript client. The line protocol is that of driver.py.

import { createInterface } from "node:readline";

/**
 * @typedef {object} Call
 * @property {number} id
 * @property {string} operation
 * @property {string} url
 * @property {string} key
 * @property {string} binding
 * @property {any} params
 */

/** @param {Call} call */
export function buildAuthOptions(call) {
  return { serviceParameters: { Authorization: `Bearer ${call.key}` } };
}

/** @param {(call: Call) => AsyncIterable<unknown>} perform */
export function serve(perform) {
  // The SDKs log to stdout.
  console.debug = console.log = console.error;
  createInterface({ input: process.stdin }).on("line", async (line) => {
    const call = JSON.parse(line);
    /** @param {object} reply */
    const write = (reply) => process.stdout.write(`${JSON.stringify({ id: call.id, ...reply })}\n`);
    try {
      for await (const value of perform(call)) write({ value: value ?? null });
      write({ end: true });
    } catch (error) {
      write({ error: String(error) });
    }
  });
}
