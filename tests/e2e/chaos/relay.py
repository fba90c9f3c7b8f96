"""Stands between schedulers and a real worker, and loses what passes when it is told to."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from support.programs import DEADLINE
from support.protos import worker as pb

_STREAMS = ("Generate", "Watch", "GetModelFiles", "FetchChunk")


class Relay(grpc.GenericRpcHandler):
    """Forwards the Worker service as bytes. The worker may be restarted behind it.

    `outgrown` counts the replies that ended for want of room in the worker's `max_context`.
    """

    def __init__(self, worker_address, max_context):
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 100),
        ]
        self._channel = grpc.insecure_channel(worker_address, options)
        self._max_context, self.outgrown = max_context, 0
        self._faults_due = {}  # By method. Whoever pops one commits it.
        self._server = grpc.server(
            ThreadPoolExecutor(64), [self], options=[("grpc.so_reuseport", 0)]
        )
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def lose_an_event(self):
        """The next message of a Watch, after its first two, never arrives."""
        self._faults_due["Watch"] = True

    def cut_a_reply(self):
        """The next reply to pass its first token ends there, with the status OK."""
        self._faults_due["Generate"] = True

    def close(self):
        self._server.stop(0).wait()
        self._channel.close()

    def service(self, call_details):
        path = call_details.method
        if path.rpartition("/")[2] in _STREAMS:
            return grpc.unary_stream_rpc_method_handler(lambda *call: self._stream(path, *call))
        return grpc.unary_unary_rpc_method_handler(lambda *call: self._unary(path, *call))

    def _unary(self, path, request, context):
        try:
            return self._channel.unary_unary(path)(request, timeout=DEADLINE)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    def _stream(self, path, request, context):
        method = path.rpartition("/")[2]
        call = self._channel.unary_stream(path)(request)
        if not context.add_callback(call.cancel):
            call.cancel()
        try:
            for index, message in enumerate(call):
                if index < 2 or not self._faults_due.pop(method, False):
                    yield message
                elif method == "Generate":
                    return
            self.outgrown += method == "Generate" and self._has_filled_context(request, message)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    def _has_filled_context(self, request, last_message):
        asked = pb.WorkerGenerateRequest.FromString(request)
        stopped = pb.WorkerGenerateResponse.FromString(last_message).finished.stopped
        return len(asked.prompt) + asked.max_tokens == self._max_context and not stopped
