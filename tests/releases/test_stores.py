"""The stores and the tenants file of a release open, whole."""

import grpc
import pytest
from releases import stores, tenants
from releases.release import each_recorded, read_json, releases
from releases.service import GrpcClient, serving, started_apart, worker_flags
from support.devices import on_every_device
from support.programs import wait_until

STORES = each_recorded("stores")
on_every_store = pytest.mark.parametrize(("release", "name"), STORES.values(), ids=STORES)
CHUNKS = f"--chunk-tokens={stores.CHUNK_TOKENS}"


def refusal(call, *arguments):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments)
    return raised.value.code()


def check_that_all_comes_back(server, release, expected):
    client = GrpcClient(server, release.descriptors)
    assert len(expected) == 2
    for key, kept in expected.items():
        assert stores.conversation(client, key, stores.CONVERSATION) == kept["conversation"]
        history = [int(token) for token in kept["history"].split()]
        assert stores.next_turn(server, key, history) == kept["next_turn"]
    for key, name in [(tenants.SHOP, stores.DELETED), (tenants.OPS, stores.CONVERSATION)]:
        assert refusal(stores.conversation, client, key, name) == grpc.StatusCode.NOT_FOUND
    assert stores.next_turn(server, tenants.OPS, history)["cached_tokens"] == 0


@on_every_device
@on_every_store
def test_serve_comes_back_warm(release, name, device, tmp_path):
    store = release.store(device, name)
    expected = read_json(store / "expected.json")
    flags = [CHUNKS, f"--kv-dir={stores.copy(store, tmp_path)}", f"--tenants={release.tenants}"]
    with serving(release.checkpoint(name, tmp_path), device, *flags) as server:
        check_that_all_comes_back(server, release, expected)


@on_every_device
@on_every_store
def test_a_lone_worker_that_does_not_draft_reads_the_chunks_from_disk(
    release, name, device, tmp_path
):
    store = release.store(device, name)
    expected = read_json(store / "expected.json")
    flags = worker_flags(release.checkpoint(name, tmp_path), device)
    flags += [CHUNKS, f"--kv-dir={stores.copy(store, tmp_path) / 'worker-0'}", "--draft=off"]
    with started_apart(flags, [f"--tenants={release.tenants}"]) as (worker, scheduler):
        check_that_all_comes_back(scheduler, release, expected)
        tokens = sum(kept["next_turn"]["cached_tokens"] for kept in expected.values())
        counted = f'reprise_worker_cached_tokens_total{{tier="disk"}} {tokens}\n'
        wait_until(lambda: counted in worker.fetch("/metrics").text, "the disk is credited")


@pytest.mark.parametrize("release", releases(), ids=lambda release: release.version)
def test_every_key_of_the_tenants_file_has_its_rights(release, tmp_path):
    model = release.checkpoint("llama", tmp_path)
    with serving(model, "cpu", f"--tenants={release.tenants}") as server:
        client = GrpcClient(server, release.descriptors)
        assert client.call("Admin.ListWorkers", tenants.OPS)
        for key in (tenants.SHOP, tenants.SHOP_OLD, tenants.LAB, tenants.METERED):
            server.complete({"prompt": [1], "max_tokens": 1}, key)
            code = refusal(client.call, "Admin.ListWorkers", key)
            assert code == grpc.StatusCode.PERMISSION_DENIED
        assert server.fetch("/v1/models", key="wrong").status == 401
