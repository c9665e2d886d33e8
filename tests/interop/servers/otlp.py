"""Receives OTLP over HTTP and gRPC, with the official message types, and writes each span as a line of JSON."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status


def decode_attributes(container: Any) -> dict[str, Any]:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in container.attributes}


def record_spans(request: ExportTraceServiceRequest, headers: dict[str, str]) -> None:
    spans = [
        {
            "name": span.name,
            "kind": Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
            "trace": span.trace_id.hex(),
            "id": span.span_id.hex(),
            "parent": span.parent_span_id.hex(),
            "links": [link.trace_id.hex() for link in span.links],
            "error": span.status.message if span.status.code == Status.STATUS_CODE_ERROR else None,
            "attributes": decode_attributes(span),
            "events": [{"name": event.name, **decode_attributes(event)} for event in span.events],
            "resource": decode_attributes(source.resource),
            "headers": headers,
        }
        for source in request.resource_spans
        for scope in source.scope_spans
        for span in scope.spans
    ]
    with open(sys.argv[1], "a") as file:
        file.write("".join(json.dumps(span) + "\n" for span in spans))


class Service:
    def Export(self, request: ExportTraceServiceRequest, context: Any) -> ExportTraceServiceResponse:
        record_spans(request, dict(context.invocation_metadata()))
        return ExportTraceServiceResponse()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        is_otlp = (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
        if is_otlp:
            record_spans(ExportTraceServiceRequest.FromString(body), dict(self.headers))
        self.send_response(200 if is_otlp else 404)
        self.end_headers()


grpc_server = grpc.server(ThreadPoolExecutor(1))
add_TraceServiceServicer_to_server(Service(), grpc_server)  # type: ignore[no-untyped-call]
grpc_port = grpc_server.add_insecure_port("127.0.0.1:0")
grpc_server.start()
http_server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{http_server.server_port} http://127.0.0.1:{grpc_port}", flush=True)
http_server.serve_forever()
