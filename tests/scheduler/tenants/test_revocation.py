"""Which keys work as the tenants file changes, breaks and is mended."""

import hashlib
import json
import resource
import threading

import grpc
import pytest
from support.http_client import COMPLETIONS, Answer, connect, fetch, request_bytes
from support.programs import DEADLINE, wait_until
from support.protos import admin, inference
from support.rpc_errors import fails_with

REJECTED = "\nreprise_scheduler_tenants_file_rejected 1\n"


def hash_of(key):
    return hashlib.sha256(key.encode()).hexdigest()


def entry(name, *keys, **fields):
    return {"name": name, "key_sha256": [hash_of(key) for key in keys]} | fields


def text_of(*entries):
    return json.dumps({"tenants": entries})


OPS, SHOP = entry("ops", "ops-key", admin=True), entry("shop", "shop-key")
MISTAKE = entry("lab", "lab-key", weight="3")


class Service:
    def __init__(self, launch, worker, folder, *entries):
        self.file = folder / "tenants.json"
        self.write(text_of(*entries))
        self.scheduler = launch.scheduler([worker], f"--tenants={self.file}")

    def write(self, text):
        draft = self.file.with_suffix(".draft")
        draft.write_text(text)
        draft.replace(self.file)

    def change(self, text):
        """Returns once the scheduler has accepted or rejected `text`."""

        def verdicts():
            log = self.scheduler.log
            return log.count("read the tenants") + log.count('"level":"error"')

        before = verdicts()
        self.write(text)
        wait_until(lambda: verdicts() > before, "the file is read")

    def role_of(self, key):
        client, metadata = self.scheduler.client(), [("authorization", f"Bearer {key}")]
        try:
            request = inference.ListModelsRequest()
            client.inference.ListModels(request, metadata=metadata, timeout=DEADLINE)
            client.admin.ListWorkers(
                admin.ListWorkersRequest(), metadata=metadata, timeout=DEADLINE
            )
        except grpc.RpcError as error:
            return {"UNAUTHENTICATED": None, "PERMISSION_DENIED": "tenant"}[error.code().name]
        return "admin"

    def roles(self):
        return [self.role_of(key) for key in ("ops-key", "shop-key", "lab-key")]

    def await_rejected(self, rejected=True):
        def agrees():
            return (REJECTED in fetch(self.scheduler, "/metrics").text) == rejected

        wait_until(agrees, "the metric follows the file")


@pytest.fixture
def service(launch, stand_in, tmp_path):
    return Service(launch, stand_in(), tmp_path, OPS, SHOP)


def test_the_empty_key_is_refused_though_the_file_lists_its_hash(launch, stand_in, tmp_path):
    service = Service(launch, stand_in(), tmp_path, entry("ops", "", "ops-key", admin=True))
    assert [service.role_of(key) for key in ("", "  ", "ops-key")] == [None, None, "admin"]
    assert fetch(service.scheduler, "/v1/models", authorization="Bearer ").status == 401


def test_an_empty_list_revokes_and_a_restart_accepts_it(service, launch, stand_in, tmp_path):
    service.change(text_of(OPS, entry("shop")))
    assert service.roles() == ["admin", None, None]
    restarted = Service(launch, stand_in(), tmp_path, OPS, entry("shop"))
    assert restarted.roles() == ["admin", None, None]


DEEP = json.loads("[" * 100 + "]" * 100)
REJECTED_FILES = {
    "a new key": (text_of(OPS, SHOP, MISTAKE), ["admin", "tenant", None]),
    "a new admin": (text_of(OPS, SHOP | {"admin": True}, MISTAKE), ["admin", "tenant", None]),
    "a tenant removed": (text_of(OPS, MISTAKE), ["admin", None, None]),
    "a key removed": (text_of(MISTAKE, OPS, entry("shop")), ["admin", None, None]),
    "a key moved": (
        text_of(entry("ops", "ops-key", "shop-key", admin=True), entry("shop"), MISTAKE),
        ["admin", None, None],
    ),
    "a key set aside": (
        text_of(OPS, {"name": "shop", "old_key_sha256": hash_of("shop-key")}),
        ["admin", None, None],
    ),
    "an admin demoted": (text_of(OPS | {"admin": "no"}, SHOP), ["tenant", "tenant", None]),
    "too deep": (text_of(OPS | {"note": DEEP}), ["admin", None, None]),
    "a huge number": (
        text_of(OPS | {"weight": 7}).replace(": 7", ": 1e999"),
        ["admin", None, None],
    ),
    "half a character": (
        text_of(OPS, entry("\udc00\ud800 \U0001f600 \\ud800")),
        ["admin", None, None],
    ),
    "no list": ("[]", [None, None, None]),
    "half-written": (text_of(OPS, SHOP)[:150], ["admin", "tenant", None]),
    "truncated": ("", ["admin", "tenant", None]),
}


@pytest.mark.parametrize(("text", "roles"), REJECTED_FILES.values(), ids=REJECTED_FILES)
def test_a_rejected_file_takes_rights_away_and_grants_none(service, text, roles):
    service.change(text)
    assert service.roles() == roles


def test_the_metric_is_raised_until_the_file_is_put_back(service):
    service.change(text_of(OPS, MISTAKE))
    service.await_rejected()
    service.write(text_of(OPS, SHOP))
    service.await_rejected(False)
    assert service.roles() == ["admin", "tenant", None]


def test_a_file_that_cannot_be_opened_revokes_nothing(service):
    def ask(connection, path):
        connection.sendall(request_bytes(path, authorization="Bearer shop-key"))
        return Answer(connection)

    pid = service.scheduler.process.pid
    with connect(service.scheduler) as connection:
        assert ask(connection, "/v1/models").status == 200
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        wait_until(lambda: "Too many open files" in service.scheduler.log, "an open fails")
        assert ask(connection, "/v1/models").status == 200
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    service.await_rejected(False)

    service.file.unlink()
    service.await_rejected()
    assert service.roles() == ["admin", "tenant", None]


@pytest.mark.parametrize(
    ("changed", "code", "status"),
    [
        ([entry("ops")], "UNAUTHENTICATED", 401),
        ([entry("other", "ops-key", admin=True)], "UNAUTHENTICATED", 401),
        ([entry("ops", "ops-key")], "PERMISSION_DENIED", 200),
    ],
    ids=["revoked", "moved", "demoted"],
)
def test_a_request_that_was_held_back_has_the_rights_of_when_it_is_whole(
    service, changed, code, status
):
    release = threading.Event()

    def held_back():
        release.wait(DEADLINE)
        yield admin.PurgeTenantRequest(tenant="shop").SerializeToString()

    client, key = service.scheduler.client("ops-key"), "Bearer ops-key"
    purge = client.channel.stream_unary("/reprise.v1.Admin/PurgeTenant")
    request = request_bytes(COMPLETIONS, {"prompt": [5], "max_tokens": 1}, authorization=key)
    with connect(service.scheduler, request[:-1]) as connection:
        call = purge.future(held_back(), metadata=[("authorization", key)], timeout=DEADLINE)
        # Answers to later requests show that the heads of these two have been read.
        client.generate(tokens={"ids": [5]}, max_tokens=1)
        assert fetch(service.scheduler, "/v1/models", authorization=key).status == 200
        service.change(text_of(*changed))
        wait_until(lambda: service.role_of("shop-key") is None, "the file is in force")

        release.set()
        with fails_with(code):
            call.result()
        connection.sendall(request[-1:])
        assert Answer(connection).status == status
