"""Several schedulers in front of one fleet."""

import contextlib
import datetime
import itertools
import socket
import socketserver
import threading

from support.checkpoints import write_text_files
from support.client import Client, Reply, chat
from support.http_client import fetch
from support.programs import wait_until

REQUEST = {"tokens": {"ids": [7] * 10}, "max_tokens": 3, "sampling": {"seed": 1}}


def test_replicas_in_any_time_zone_see_the_day_in_utc_or_the_pinned_one(launch, stand_in, tmp_path):
    write_text_files(tmp_path, "{{ strftime_now('%Y-%m-%d') }}")
    worker = stand_in(tmp_path)

    def day_seen(zone, *flags):
        client = launch.scheduler([worker], *flags, env={"TZ": zone}).client()
        return client.tokenize(chat=chat("Hi")).prompt

    def today():
        return datetime.datetime.now(datetime.UTC).date().isoformat()

    for zone in ("Etc/GMT-14", "Etc/GMT+12"):  # At any hour, one of these is in another day.
        assert day_seen(zone, "--template-date=2024-02-29") == "2024-02-29"
        before = today()
        assert day_seen(zone) in (before, today())


class Balancer(socketserver.ThreadingTCPServer):
    """Gives each new connection to the next of `ports`, as a Kubernetes Service does."""

    daemon_threads = True

    def __init__(self, ports):
        super().__init__(("127.0.0.1", 0), None)
        self.ports, self._turns = ports, itertools.count()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, request, client_address):
        def pump(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        port = self.ports[next(self._turns) % len(self.ports)]
        with socket.create_connection(("127.0.0.1", port)) as backend:
            threading.Thread(target=pump, args=[request, backend], daemon=True).start()
            pump(backend, request)

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


def test_a_new_replica_gets_calls_from_a_long_lived_client_and_no_stream_is_cut(launch, stand_in):
    worker, go_on = stand_in(), threading.Event()
    worker.before_token = lambda request, *_: request.priority == 0 or go_on.wait()
    old = launch.scheduler([worker], "--max-connection-age=1s")
    with Balancer([old.grpc_port]) as balancer, contextlib.ExitStack() as stack:
        stack.callback(go_on.set)
        policy = [("grpc.lb_policy_name", "round_robin")]
        client = Client(f"127.0.0.1:{balancer.server_address[1]}", options=policy)
        held = client.stream(**REQUEST, priority=1)
        start = next(held)

        new = launch.scheduler([worker])
        balancer.ports.append(new.grpc_port)
        wait_until(
            lambda: client.generate(**REQUEST) and 'code="OK"' in fetch(new, "/metrics").text,
            "the new replica serves a call",
        )
        go_on.set()
        assert Reply.collect([start, *held]).digest == client.generate(**REQUEST).digest
