"""LoRA adapters in a running service."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from support.adapters import adapters_flag, write_adapter
from support.checkpoints import CHAT_TEMPLATE
from support.client import Reply, chat
from support.http_client import fetch, metric
from support.programs import DEADLINE, freeze, reserved_port, run, wait_until
from support.protos import admin, inference
from support.rpc_errors import fails_with
from support.tenants import write_tenants
from support.worker_peer import Mirror, Peer
from support.worker_peer import request as worker_request

PROMPT = {"tokens": {"ids": list(range(3, 73))}, "ignore_eos": True}
GREEDY = PROMPT | {"max_tokens": 3, "sampling": {"temperature": 0}}
A_FACTOR = "base_model.model.model.layers.0.mlp.up_proj.lora_A.weight"


def load(client, name, path, **more):
    request = admin.LoadAdapterRequest(name=name, path=str(path), **more)
    return client.admin.LoadAdapter(request, metadata=client.metadata, timeout=DEADLINE)


def unload(client, name):
    request = admin.UnloadAdapterRequest(name=name)
    return client.admin.UnloadAdapter(request, metadata=client.metadata, timeout=DEADLINE)


def models(client):
    request = inference.ListModelsRequest()
    listed = client.inference.ListModels(request, metadata=client.metadata, timeout=DEADLINE)
    return {model.name: model for model in listed.models}


def holders(client, name):
    return models(client).get(name, inference.ModelInfo()).workers


@pytest.fixture(scope="module")
def root(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("adapters") / "root"
    for seed, name in enumerate(["one", "two", "three"]):
        write_adapter(folder / name, tiny_model, seed=seed, rank=4 + 6 * seed)
    return folder


TENANTS = {
    "ops": {"admin": True},
    "owner": {"adapters": ["secret"]},
    "other": {},
    "limited": {"models": ["tiny"]},
    "revoked": {"key_sha256": [], "adapters": ["orphan"]},
}


@pytest.fixture(scope="module")
def service(launch_for_module, tiny_model, root):
    given = adapters_flag(open=root / "one", secret=root / "two", orphan=root / "three")
    flags = [given, f"--adapter-root={root}", "--adapter-memory-gb=0.0005"]
    worker = launch_for_module.worker(tiny_model, *flags)
    return launch_for_module.scheduler([worker], write_tenants(root.parent / "tenants", **TENANTS))


@pytest.fixture(scope="module")
def ops(service):
    return service.client("ops-key")


def test_each_has_its_own_answer_and_the_base_model_keeps_its_own(service, launch, tiny_model):
    owner = service.client("owner-key")
    names = ["", "open", "secret"]
    alone = [owner.generate(**GREEDY, model=name, bypass_cache=True) for name in names]
    assert len({r.digest for r in alone}) == len({r.start.fingerprint for r in alone}) == 3
    assert [reply.start.model for reply in alone] == ["tiny", "open", "secret"]

    streams = [owner.stream(**GREEDY, model=name, bypass_cache=True) for name in 2 * names]
    assert [Reply.collect(stream).digest for stream in streams] == 2 * [r.digest for r in alone]

    plain = launch.scheduler([launch.worker(tiny_model)]).client()
    reply = plain.generate(**GREEDY)
    assert (reply.digest, reply.start.fingerprint) == (alone[0].digest, alone[0].start.fingerprint)
    with fails_with("FAILED_PRECONDITION", "--adapter-root"):
        load(plain, "new", "one")


def test_it_is_listed_and_served_over_http(service, ops):
    key = {"authorization": "Bearer other-key"}
    listed = fetch(service, "/v1/models", **key).json["data"]
    # Programs take the first for the model, though the adapter's name sorts before it.
    assert [(m["id"], m.get("parent")) for m in listed] == [("tiny", None), ("open", "tiny")]
    body = chat("Hello") | {"model": "open", "max_tokens": 3, "temperature": 0}
    answer = fetch(service, "/v1/chat/completions", body, **key).json
    reply = ops.generate(
        chat=chat("Hello"), model="open", max_tokens=3, sampling={"temperature": 0}
    )
    assert (answer["model"], answer["reprise"]["digest"]) == ("open", reply.digest)
    assert [answer["system_fingerprint"]] == listed[1]["reprise"]["fingerprints"]


def test_a_private_adapter_does_not_exist_for_other_tenants(service):
    owner = service.client("owner-key")
    assert list(models(owner)) == ["tiny", "open", "secret"]
    assert list(models(service.client("limited-key"))) == ["tiny"]
    fingerprint = models(owner)["secret"].fingerprint
    for tenant in ("other", "ops", "limited"):
        client = service.client(f"{tenant}-key")
        assert not {"secret", "orphan"} & models(client).keys()
        messages = set()
        for name in ("secret", "orphan", "absent"):
            with fails_with("NOT_FOUND") as caught:
                client.generate(**GREEDY, model=name, fingerprint=fingerprint)
            messages.add(caught.value.details().replace(name, "", 1))
            with fails_with("NOT_FOUND"):
                client.tokenize(text="a", model=name)
        assert len(messages) == 1
        with fails_with("FAILED_PRECONDITION"):
            client.generate(**GREEDY, fingerprint=fingerprint)
    with fails_with("PERMISSION_DENIED"):
        load(owner, "secret", "one")
    with fails_with("PERMISSION_DENIED"):
        unload(owner, "open")


def test_a_rejected_tenants_file_can_hide_an_adapter_and_grants_none(service, root):
    owner, other = service.client("owner-key"), service.client("other-key")
    broken = TENANTS | {"other": {"adapters": ["open", "secret"], "typo": 1}}
    write_tenants(root.parent / "tenants", **broken)
    wait_until(lambda: list(models(owner)) == ["tiny", "secret"], "the file is read")
    assert list(models(other)) == ["tiny"]
    write_tenants(root.parent / "tenants", **TENANTS)
    wait_until(lambda: "open" in models(other), "the file is mended")


def test_an_adapter_that_loses_its_last_tenant_stays_hidden_until_it_is_loaded_anew(
    service, ops, root
):
    file, other = root.parent / "tenants", service.client("other-key")
    write_tenants(file, **TENANTS, leaver={"adapters": ["left"]})
    load(ops, "left", "two")
    wait_until(lambda: "left" not in models(other), "it is private")
    write_tenants(file, **TENANTS | {"limited": {}})
    wait_until(lambda: "so none can use it" in service.log, "the file is read")
    load(ops, "left", "three")
    assert "left" not in models(other)
    with fails_with("NOT_FOUND"):
        other.generate(**GREEDY, model="left")

    unload(ops, "left")
    load(ops, "left", "two")
    assert "left" in models(other)
    unload(ops, "left")
    write_tenants(file, **TENANTS)
    wait_until(lambda: "open" not in models(service.client("limited-key")), "the file is as it was")


@pytest.mark.parametrize("survivor", ["worker", "folder"])
def test_an_adapter_without_a_tenant_is_hidden_by_a_scheduler_that_starts_later(
    launch, tiny_model, root, tmp_path, survivor
):
    flags = [adapters_flag(open=root / "one", secret=root / "two")]
    if survivor == "folder":
        flags += [f"--adapter-root={root}"]
    worker = launch.worker(tiny_model, *flags)
    tenants = {"ops": {"admin": True}, "owner": {"adapters": ["secret"]}}
    first = launch.scheduler([worker], write_tenants(tmp_path / "tenants", **tenants))
    if survivor == "worker":
        wait_until(
            lambda: any(held.is_private for held in Mirror(Peer(worker)).last.adapters.held),
            "the worker is told",
        )
        file = tmp_path / "elsewhere"
    else:
        file = tmp_path / "tenants"
        write_tenants(file, ops=tenants["ops"])
        wait_until(lambda: "so none can use it" in first.log, "the file is read")
        unload(first.client("ops-key"), "secret")
        worker.kill()
        worker = launch.worker(tiny_model, *flags)
    first.kill()

    other = launch.scheduler([worker], write_tenants(file, other={})).client("other-key")
    assert list(models(other)) == ["tiny", "open"]
    with fails_with("NOT_FOUND"):
        other.generate(**GREEDY, model="secret")
    write_tenants(file, other={"adapters": ["secret"]})
    wait_until(lambda: "secret" in models(other), "it has a tenant again")


def test_only_names_that_were_loaded_are_kept_and_only_loaded_ones_are_warned_of(
    launch, tiny_model, root, tmp_path
):
    worker = launch.worker(tiny_model, f"--adapter-root={root}")
    file, kept = tmp_path / "tenants", tmp_path / "tenants.private-adapters"
    listing = {"admin": True, "adapters": ["planned", "retired", "served"]}
    first = launch.scheduler([worker], write_tenants(file, ops=listing))
    for name in ("retired", "served"):
        load(first.client("ops-key"), name, "one")
    unload(first.client("ops-key"), "retired")
    wait_until(lambda: kept.exists() and "served" in kept.read_text(), "the names are written")
    first.kill()
    assert kept.read_text() == "retired\nserved\n"

    later = launch.scheduler([worker], write_tenants(file, ops={"admin": True}))
    wait_until(lambda: "served" in later.log.partition("so none can use it")[2], "it warns")
    assert later.log.count("so none can use it") == 1
    load(later.client("ops-key"), "planned", "one")
    assert list(models(later.client("ops-key"))) == ["tiny", "planned"]


def test_a_conversation_is_reported_with_its_adapter_also_after_a_restart(
    launch, tiny_model, root, tmp_path
):
    def reported(client, name):
        found = client.inference.GetConversation(
            inference.GetConversationRequest(conversation_id=name), timeout=DEADLINE
        )
        return found.model, found.fingerprint

    store = [f"--kv-dir={tmp_path / 'kv'}", "--kv-disk-gb=0.1"]
    worker = launch.worker(tiny_model, adapters_flag(tuned=root / "one"), *store)
    scheduler = launch.scheduler([worker])
    client, expected = scheduler.client(), {}
    for name, model in [("a", "tuned"), ("b", "tuned"), ("b", "tiny")]:
        start = client.generate(**GREEDY, model=model, conversation_id=name).start
        expected[name] = (model, start.fingerprint)
    assert {name: reported(client, name) for name in "ab"} == expected
    scheduler.kill()
    assert worker.stop() == 0
    client = launch.scheduler([launch.worker(tiny_model, *store)]).client()
    assert {name: reported(client, name) for name in "ab"} == expected


def test_metrics_show_adapters_taking_turns_on_the_device(launch, tiny_model, root, tmp_path):
    def shown(name):
        return metric(worker, f"reprise_worker_{name}")

    folders = {n: write_adapter(tmp_path / n, tiny_model, seed=ord(n), rank=16) for n in "ab"}
    room = "--adapter-memory-gb=0.0002"
    worker = launch.worker(tiny_model, adapters_flag(**folders), room, "--metrics-port=0")
    client = launch.scheduler([worker]).client()
    assert (shown("adapters_loaded"), shown("adapters_resident")) == (2, 0)
    for name in "aab":
        client.generate(**GREEDY, model=name)
    assert (shown("adapter_page_ins_total"), shown("adapter_displacements_total")) == (2, 0)
    assert shown("adapters_resident") == 1
    assert 0.5 < shown("adapter_resident_bytes") / shown("adapter_capacity_bytes") <= 1

    streams = [client.stream(**GREEDY | {"max_tokens": 2000}, model=name) for name in "ab"]
    wait_until(lambda: shown("adapter_displacements_total"), "one has had its turn")
    for stream in streams:
        stream.cancel()


def test_no_kv_is_shared_between_tenants_adapters_or_versions(service, ops, root):
    request = GREEDY | {"cache_salt": "versions"}
    first = load(ops, "tuned", "two")
    replies = [ops.generate(**request, model=name) for name in ("", "open", "tuned")]
    replies += [service.client("other-key").generate(**request, model="tuned")]
    assert load(ops, "tuned", root / "three").adapter_hash != first.adapter_hash
    replies += [ops.generate(**request, model="tuned")]
    assert [reply.start.cached_tokens for reply in replies] == [0] * 5
    old, new = replies[2], replies[4]
    assert old.digest != new.digest

    for known, fingerprint in ((new, ""), (old, old.start.fingerprint)):
        again = ops.generate(**request, model="tuned", fingerprint=fingerprint)
        assert (again.digest, again.start.cached_tokens) == (known.digest, 64)
    assert not unload(ops, "tuned").failures
    for fingerprint in ("", old.start.fingerprint):
        with fails_with("NOT_FOUND"):
            ops.generate(**request, model="tuned", fingerprint=fingerprint)
    with fails_with("NOT_FOUND"):
        unload(ops, "tuned")


def test_scores_and_receipts_are_of_the_adapter_and_its_version(service, ops, root, tiny_model):
    loaded = load(ops, "scored", "two")
    reply = ops.generate(**GREEDY, model="scored", receipt=True)
    said = {"tokens": PROMPT["tokens"], "continuations": [{"tokens": {"ids": reply.token_ids}}]}
    assert ops.score(**said, model="scored").scores[0].digest == reply.digest
    assert ops.score(**said).scores[0].digest != reply.digest

    receipt = json.loads(reply.finish.receipt)
    assert receipt["adapter"] == {"name": "scored", "hash": loaded.adapter_hash}
    load(ops, "scored", "three")
    assert ops.replay(receipt).holds
    unload(ops, "scored")
    with fails_with("NOT_FOUND"):
        ops.replay(receipt)
    load(ops, "renamed", "two")
    assert ops.replay(receipt).holds
    unload(ops, "renamed")
    offline = ["replay", "-", f"--model={tiny_model}", adapters_flag(scored=root / "two")]
    assert run("reprise", *offline, stdin=reply.finish.receipt).returncode == 0

    private = service.client("owner-key").generate(**GREEDY, model="secret", receipt=True)
    with fails_with("NOT_FOUND"):
        service.client("other-key").replay(private.finish.receipt)


def test_an_audit_applies_the_adapter_on_a_worker_that_has_it(launch, tiny_model, root):
    worker = launch.worker(tiny_model, adapters_flag(tuned=root / "one"))
    other = launch.worker(tiny_model, adapters_flag(other=root / "two"))
    scheduler = launch.scheduler([worker, other], "--audit-rate=1")
    scheduler.client().generate(**GREEDY, model="tuned")
    held = 'reprise_scheduler_audits_total{outcome="held"}'
    wait_until(lambda: metric(scheduler, held), "the reply is audited")


def test_the_hash_is_of_what_decides_the_answer(ops, root, tiny_model):
    folder = write_adapter(
        root / "same", tiny_model, lora_dropout=0.1, future_option=None, future_name=""
    )
    config = folder / "adapter_config.json"
    config.write_text(
        "\ufeff" + json.dumps(json.loads(config.read_bytes()), indent=2), newline="\r\n"
    )
    settings = {"chat_template": CHAT_TEMPLATE + "\n", "added_tokens_decoder": "x" * 2**21}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert load(ops, "same", folder).adapter_hash == models(ops)["open"].adapter_hash
    scaled = write_adapter(root / "scaled", tiny_model, lora_alpha=9)
    assert load(ops, "same", scaled).adapter_hash != models(ops)["open"].adapter_hash
    unload(ops, "same")


def setting(name, value):
    return {"edit": lambda tensors: tensors.update({name: np.float32(value)})}


def writing(name, content):
    return {"then": lambda folder: (folder / name).write_bytes(content)}


def with_templates(name, **templates):
    return writing(name, json.dumps({"chat_template": templates}).encode())


def as_pickle(folder):
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")


def without(part):
    return {"edit": lambda tensors: [tensors.pop(name) for name in list(tensors) if part in name]}


BAD_ADAPTERS = [
    ({"peft_type": "IA3"}, "peft_type"),
    ({"task_type": "SEQ_CLS"}, "task_type"),
    ({"init_lora_weights": "pissa"}, "init_lora_weights"),
    ({"layer_replication": [[0, 2]]}, "layer_replication"),
    ({"future_option": 1}, "future_option"),
    ({"rank": 129}, "from 1 to 128"),
    ({"rank": 128}, "--adapter-memory-gb"),
    ({"rank_pattern": {"up_proj": 5}}, "up_proj.lora_A.weight has the shape"),
    ({"rank_pattern": {"up_proj": 129}}, "rank_pattern.up_proj"),
    ({"alpha_pattern": {"(": 1}}, "does not compile"),
    ({"target_modules": r"(.|.|.)*\d\d"}, "takes too long"),
    ({"layers_to_transform": 0}, "layers.1.mlp.down_proj has tensors"),
    (without("layers.1.mlp.up_proj"), "layers.1.mlp.up_proj, which has no tensors"),
    (without("layers.1.mlp.up_proj.lora_B"), "layers.1.mlp.up_proj.lora_B.weight"),
    (without("lora"), "adapts no layer"),
    (setting(A_FACTOR, np.full((4, 96), np.nan)), "not finite"),
    (setting(A_FACTOR.replace("layers.0", "layers.2"), [[1]]), "layers.2.mlp.up_proj takes no"),
    (setting("base_model.model.model.norm.weight", [1]), "model.norm.weight"),
    (writing("adapter_model.safetensors", b"\xff" * 99), "not safetensors"),
    (writing("adapter_config.json", b"{"), "adapter_config.json"),
    (writing("chat_template.jinja", b"another"), "chat_template.jinja"),
    (writing("tokenizer_config.json", b'{"chat_template": "another"}'), "in tokenizer_config.json"),
    (
        with_templates("chat_template.json", default=CHAT_TEMPLATE, tool_use="another"),
        "in chat_template.json",
    ),
    ({"then": as_pickle}, "adapter_model.bin"),
]


@pytest.mark.parametrize(("changes", "named"), BAD_ADAPTERS, ids=[n for _, n in BAD_ADAPTERS])
def test_a_bad_adapter_is_refused_by_name_and_replaces_nothing(
    ops, root, tiny_model, changes, named
):
    before = models(ops)
    changes = dict(changes)
    then = changes.pop("then", lambda _: None)
    shutil.rmtree(root / "bad", ignore_errors=True)
    then(write_adapter(root / "bad", tiny_model, **changes))
    with pytest.raises(grpc.RpcError) as caught:
        load(ops, "open", "bad")
    assert named in caught.value.details()
    assert models(ops) == before


def test_an_adapter_that_overflows_fails_its_own_requests_alone(ops, root, tiny_model):
    load(ops, "huge", write_adapter(root / "huge", tiny_model, deviation=1e30))
    long = GREEDY | {"max_tokens": 40, "model": "open", "bypass_cache": True}
    neighbour = ops.stream(**long)
    with fails_with("INTERNAL", "not finite"):
        ops.generate(**GREEDY, model="huge")
    assert Reply.collect(neighbour).digest == ops.generate(**long).digest
    unload(ops, "huge")


def test_a_worker_says_that_the_model_gave_no_result(launch, tiny_model, tmp_path):
    huge = write_adapter(tmp_path, tiny_model, deviation=1e30)
    peer = Peer(launch.worker(tiny_model, adapters_flag(huge=huge)))
    (held,) = Mirror(peer).last.adapters.held
    events = []
    with fails_with("INTERNAL"):
        for message in peer.start(worker_request(adapter=held.hash)):
            events.append(message.WhichOneof("event"))
    assert events == ["admitted", "no_result"]


def test_nothing_is_read_from_outside_the_root(ops, root):
    outside = shutil.copytree(root / "one", root.with_name("root-beside"))
    (root / "link").symlink_to(outside)
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (shutil.copytree(outside, root / name) / name).unlink()
        (root / name / name).symlink_to(outside / name)
    paths = [outside, "../root-beside", "link", "../absent", "absent/../../root-beside"]
    for path in [*paths, "adapter_config.json", "adapter_model.safetensors"]:
        with fails_with("PERMISSION_DENIED", "is not under --adapter-root"):
            load(ops, "stray", path)
    with pytest.raises(grpc.RpcError) as caught:
        load(ops, "stray", "absent/../link")
    assert caught.value.code().name in ("PERMISSION_DENIED", "NOT_FOUND")

    (root / "inner").symlink_to(root / "one")
    assert load(ops, "stray", "inner").adapter_hash == models(ops)["open"].adapter_hash
    unload(ops, "stray")
    for name in ("tiny", "", "two words"):
        with fails_with("INVALID_ARGUMENT", "name"):
            load(ops, name, "one")


def test_a_link_that_comes_and_goes_during_a_load_is_never_followed(ops, root):
    folder = shutil.copytree(root / "one", root / "changing")
    outside = shutil.copytree(root / "one", root.with_name("unreadable"))
    name = "adapter_config.json"
    (outside / name).write_text('{"peft_type": "OUTSIDE"}')
    outcomes = []

    def alternate():
        while len(outcomes) < 100:
            (folder / "next").symlink_to(outside / name)
            (folder / "next").replace(folder / name)
            shutil.copy(root / "one" / name, folder / "next").replace(folder / name)

    (folder / "adapter_model.safetensors").unlink()  # So that each load ends after the config.
    with ThreadPoolExecutor() as pool:
        changes = pool.submit(alternate)
        while len(outcomes) < 100:
            try:
                outcomes.append(str(load(ops, "changing", folder)))
            except grpc.RpcError as error:
                outcomes.append(error.details())
        changes.result()
    assert [o for o in outcomes if "not under" not in o and "there is no file" not in o] == []


def test_the_command_loads_and_unloads(service, ops, root):
    def command(*arguments):
        flags = [f"--address={service.address}", "--api-key=ops-key"]
        return run("reprise", "admin", *arguments, *flags)

    loaded = command("load-adapter", "typed", root / "one")
    assert loaded.returncode == 0, loaded.stderr
    assert models(ops)["typed"].adapter_hash in loaded.stdout
    assert command("unload-adapter", "typed").returncode == 0
    assert "typed" not in models(ops)
    assert command("load-adapter", "typed", "absent").returncode == 1
    assert command("load-adapter", "typed").returncode == 2


@pytest.mark.parametrize(
    ("given", "status", "named"),
    [
        ("one", 2, "NAME=DIR"),
        ("a={0}/one,a={0}/two", 2, "twice"),
        ("tiny={0}/one", 1, "which is the model's"),
        ("a={0}", 1, "adapter_config.json"),
    ],
)
def test_a_worker_does_not_start_with_bad_adapters(tiny_model, root, given, status, named):
    flags = [f"--model={tiny_model}", "--device=cpu", "--grpc-port=0"]
    result = run("reprise-worker", *flags, f"--adapters={given.format(root)}")
    assert (result.returncode, named in result.stderr) == (status, True), result.stderr


def test_a_load_reaches_every_scheduler_and_later_workers_and_outlasts_a_failover(
    launch, tiny_model, root
):
    flags = [f"--adapter-root={root}", "--threads=1"]
    with reserved_port() as port:
        workers = [launch.worker(tiny_model, *flags, f"--grpc-port={port}")]
        workers += [launch.worker(tiny_model, *flags, "--tp=4")]
        bare = launch.worker(tiny_model, "--threads=1")
        first = launch.scheduler([workers[1]]).client()
        second = launch.scheduler([*workers, bare], "--worker-timeout=60s").client()
        assert not load(first, "tuned", "one").failures
        wait_until(lambda: holders(second, "tuned") == 2, "the other scheduler has passed it on")

        # An adapter's requests keep to the worker on which it has run.
        short = [second.generate(model="tuned", text=str(n), max_tokens=1) for n in range(4)]
        assert len({reply.finish.worker for reply in short}) == 1

        # It is sent to a worker of one rank, and moves to one of four after a replacement.
        request = GREEDY | {"model": "tuned", "bypass_cache": True}
        second.admin.DrainWorker(admin.DrainWorkerRequest(worker=workers[1].address))
        whole = second.generate(**request)
        freeze(workers[0].process.pid)
        stream = second.stream(**request)
        wait_until(lambda: any(w.in_flight for w in second.workers()), "it has been sent")
        new_hash = load(first, "tuned", "two").adapter_hash
        second.admin.UndrainWorker(admin.UndrainWorkerRequest(worker=workers[1].address))
        wait_until(lambda: models(second)["tuned"].adapter_hash == new_hash, "it is replaced")
        workers[0].kill()
        moved = Reply.collect(stream)
        assert (moved.digest, moved.finish.worker) == (whole.digest, workers[1].address)

        launch.worker(tiny_model, *flags, f"--grpc-port={port}")
        third = launch.scheduler([*workers, bare]).client()
        wait_until(lambda: holders(third, "tuned") == 2, "the new worker has caught up")
        assert models(third)["tuned"].adapter_hash == new_hash
        unload(third, "tuned")
        wait_until(lambda: "tuned" not in models(first) | models(second), "all have heard")


def test_a_worker_that_catches_up_takes_no_other_files_for_the_same(launch, tiny_model, tmp_path):
    folder = write_adapter(tmp_path / "tuned", tiny_model)
    with reserved_port() as port:
        early = launch.worker(tiny_model, f"--adapter-root={tmp_path}")
        client = launch.scheduler([early, f"127.0.0.1:{port}"], "--await-workers=1").client()
        loaded = load(client, "tuned", folder)
        write_adapter(folder, tiny_model, seed=1)
        flags = [f"--adapter-root={tmp_path}", adapters_flag(tuned=folder), f"--grpc-port={port}"]
        late = launch.worker(tiny_model, *flags)
        wait_until(lambda: "not what the other workers loaded" in late.log, "it has been asked")
        model = models(client)["tuned"]
        assert (model.workers, model.adapter_hash) == (1, loaded.adapter_hash)
        early.kill()
        wait_until(lambda: "tuned" not in models(client), "its one holder has left")
        with fails_with("UNAVAILABLE"):
            client.generate(**GREEDY, model="tuned")
        assert load(client, "tuned", folder).adapter_hash != loaded.adapter_hash
        assert client.generate(**GREEDY, model="tuned").finish.worker == late.address
