// Sends standard input as the framed body of one gRPC call, and prints the size of the response.
// Usage: node grpc_call.js URL KEY

import { once } from "node:events";
import { connect } from "node:http2";

const [url = "", key = ""] = process.argv.slice(2);
const { origin, pathname } = new URL(url);
const session = connect(origin);
const stream = session.request({
  ":method": "POST",
  ":path": pathname,
  "a2a-version": "1.0",
  authorization: `Bearer ${key}`,
  "content-type": "application/grpc",
});

/** @type {import("node:http2").IncomingHttpHeaders} */
const metadata = {};
let byteCount = 0;
stream.on("response", (headers) => Object.assign(metadata, headers));
stream.on("trailers", (trailers) => Object.assign(metadata, trailers));
stream.on("data", (chunk) => (byteCount += chunk.length));
process.stdin.pipe(stream);
await once(stream, "close");
session.close();
if (metadata["grpc-status"] !== "0") {
  throw new Error(`the call failed: ${JSON.stringify(metadata)}`);
}
console.log(byteCount);
