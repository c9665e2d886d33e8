// Replaces the engine's fetch, which never closes its handles and so soon reaches the host's handle limit.

/** @import { FutureIncomingResponse, IncomingResponse } from "wasi:http/types@0.2.10" */
/** @import { OutputStream } from "wasi:io/streams@0.2.12" */
import { handle } from "wasi:http/outgoing-handler@0.2.10";
import { Fields, OutgoingBody, OutgoingRequest } from "wasi:http/types@0.2.10";

import { STATUS_TEXTS } from "./status-texts.js";
import { drop, waitUntilReady } from "./wait.js";

/** A body below this size is read to its end and closed, even if the plugin never reads it. */
const READ_AHEAD_BYTES = 64 << 10;
const BODILESS_STATUSES = [204, 205, 304];

const engineFetch = globalThis.fetch;

globalThis.fetch = async function fetch(input, init) {
  const request = new Request(input, init);
  if (!/^https?:/.test(request.url)) return engineFetch(request);
  request.signal.throwIfAborted();
  const outgoing = lowerRequest(request);
  let body = request.body ? outgoing.body() : undefined;
  /** @type {FutureIncomingResponse | undefined} */
  let future;
  try {
    future = withNetworkError(() => handle(outgoing, undefined));
    if (body && request.body && (await uploadBody(request.body, body.write(), request.signal))) {
      const finishedBody = body;
      body = undefined;
      tryUploadStep(() => OutgoingBody.finish(finishedBody, undefined));
    }
    await waitUntilReady(future, request.signal);
    request.signal.throwIfAborted();
    const outcome = future.get();
    if (outcome?.tag !== "ok" || outcome.val.tag !== "ok") throw createNetworkError();
    return liftResponse(outcome.val.val, request);
  } finally {
    [body, future].forEach(drop);
  }
};

function createNetworkError() {
  return new TypeError("NetworkError when attempting to fetch resource");
}

/**
 * @template T
 * @param {() => T} callback
 */
function withNetworkError(callback) {
  try {
    return callback();
  } catch {
    throw createNetworkError();
  }
}

/**
 * Ignores a stream error, which means that the server stopped reading. The response then gives the cause.
 * @template T
 * @param {() => T} callback
 */
function tryUploadStep(callback) {
  try {
    return callback();
  } catch (/** @type {any} */ error) {
    if (error.payload.tag === "last-operation-failed") drop(error.payload.val);
    return undefined;
  }
}

/** @param {Request} request */
function lowerRequest({ url, method, headers }) {
  const { href, origin, protocol, host } = Object.assign(new URL(url), { username: "", password: "", hash: "" });
  /** @type {[string, Uint8Array][]} */
  const fields = [...headers].map(([name, value]) => [name, Uint8Array.from(value, (char) => char.charCodeAt(0))]);
  /** @type {OutgoingRequest | undefined} */
  let outgoing;
  try {
    outgoing = new OutgoingRequest(Fields.fromList(fields));
    outgoing.setMethod({ tag: "other", val: method });
    outgoing.setScheme({ tag: protocol === "https:" ? "HTTPS" : "HTTP" });
    outgoing.setAuthority(host);
    outgoing.setPathWithQuery(href.slice(origin.length));
    return outgoing;
  } catch {
    drop(outgoing);
    throw new TypeError("a request's method, URL or header is malformed");
  }
}

/**
 * Closes `stream`, and returns whether all of `content` was written.
 * @param {ReadableStream<Uint8Array>} content
 * @param {OutputStream} stream
 * @param {AbortSignal} signal
 */
async function uploadBody(content, stream, signal) {
  /** @type {ReadableStreamDefaultReader<Uint8Array> | undefined} */
  let reader;
  const cancel = () => void reader?.cancel(signal.reason).catch(() => {});
  signal.addEventListener("abort", cancel);
  try {
    reader = content.getReader();
    /** @type {Uint8Array} */
    let remaining = new Uint8Array();
    for (;;) {
      // The capacity is 0 until the previous write is flushed.
      await waitUntilReady(stream, signal);
      const capacity = tryUploadStep(() => Number(stream.checkWrite()));
      if (capacity === undefined) return false;
      if (!remaining.length) {
        const { done, value } = await reader.read();
        signal.throwIfAborted();
        if (done) return true;
        if (!(value instanceof Uint8Array)) throw new TypeError("a chunk of a request body must be a Uint8Array");
        remaining = value;
      }
      tryUploadStep(() => (stream.write(remaining.slice(0, capacity)), stream.flush()));
      remaining = remaining.subarray(capacity);
    }
  } finally {
    cancel();
    drop(stream);
  }
}

/**
 * Closes `head`.
 * @param {IncomingResponse} head
 * @param {Request} request
 */
function liftResponse(head, { url, signal }) {
  const [status, fields] = [head.status(), head.headers()];
  /** @type {[string, string][]} */
  const headers = fields.entries().map(([name, value]) => [name, String.fromCharCode(...value)]);
  drop(fields);
  const body = BODILESS_STATUSES.includes(status) ? null : createBodyStream(head, signal);
  drop(head);
  // The constructor accepts no URL or type, and no status above 599.
  const response = new Response(body, { status: Math.min(status, 599), statusText: STATUS_TEXTS[status], headers });
  const properties = { url: { value: url }, type: { value: "basic" }, status: { value: status } };
  return Object.defineProperties(response, properties);
}

/**
 * The stream's handles are closed at its end, on an error, and when it is canceled or aborted.
 * @param {IncomingResponse} head
 * @param {AbortSignal} signal
 */
function createBodyStream(head, signal) {
  const body = head.consume();
  const stream = body.stream();
  const closed = new AbortController();
  const close = () => {
    if (closed.signal.aborted) return;
    // The wait is aborted first, because its pollable is a child resource of the stream.
    closed.abort();
    [stream, body].forEach(drop);
  };
  /** @type {UnderlyingDefaultSource<Uint8Array>} */
  const source = {
    start: (controller) => signal.addEventListener("abort", () => (close(), controller.error(signal.reason))),
    async pull(controller) {
      try {
        while (!closed.signal.aborted) {
          await waitUntilReady(stream, closed.signal);
          closed.signal.throwIfAborted();
          const chunk = stream.read(BigInt(READ_AHEAD_BYTES));
          // The bindings run in a separate realm, so their array fails `instanceof Uint8Array`.
          if (chunk.length) return controller.enqueue(new Uint8Array(chunk));
        }
      } catch (/** @type {any} */ error) {
        if (closed.signal.aborted) return;
        drop(error.payload?.val);
        close();
        if (error.payload?.tag === "closed") return controller.close();
      }
      // The body was truncated. Throwing discards the buffered chunks, so the error waits until they are read.
      if (controller.desiredSize === READ_AHEAD_BYTES) throw createNetworkError();
    },
    cancel: close,
  };
  return new ReadableStream(source, { highWaterMark: READ_AHEAD_BYTES, size: (chunk) => chunk.length });
}
