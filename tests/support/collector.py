"""An OpenTelemetry collector on loopback, which decodes with its makers' own protos."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes_of(message):
    values = {each.key: each.value for each in message.attributes}
    return {key: getattr(value, value.WhichOneof("value")) for key, value in values.items()}


class Collector(ThreadingHTTPServer):
    """Keeps `spans`. While `status` is not 200, it refuses them."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.spans, self.status = [], 200
        self.url = f"http://127.0.0.1:{self.server_port}"

    @contextlib.contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert (self.path, self.headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        body = self.rfile.read(int(self.headers["content-length"]))
        export = ExportTraceServiceRequest.FromString(body)
        # No field has a number or a type that the makers do not know.
        export.DiscardUnknownFields()
        assert (
            export.SerializeToString()
            == ExportTraceServiceRequest.FromString(body).SerializeToString()
        )
        (batch,) = export.resource_spans
        assert attributes_of(batch.resource)["service.name"] == "reprise"
        if (status := self.server.status) == 200:
            self.server.spans += batch.scope_spans[0].spans
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass
