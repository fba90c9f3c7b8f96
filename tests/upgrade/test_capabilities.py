"""A request never reaches a worker that would ignore a part of it."""

import pytest
from support.adapters import adapters_flag, write_adapter
from support.checkpoints import CHAT_TEMPLATE, write_checkpoint
from support.client import Reply
from support.programs import wait_until
from support.protos import worker as pb
from support.rpc_errors import fails_with
from support.worker_peer import Mirror, Peer

# For each capability, fields of a request that need it.
NEEDED_BY = {
    "CAPABILITY_MEMORY_ONLY": {"prompt_cache_retention": "in_memory"},
    "CAPABILITY_GRAMMAR": {"constraint": {"regex": "a{5000}"}},
    "CAPABILITY_MIN_TOKENS": {"min_tokens": 2},
    "CAPABILITY_THINKING_BUDGET": {"thinking_token_budget": 2},
    "CAPABILITY_SCORING": {"prompt_logprobs": 1},
}
NEEDED_BY_NO_REQUEST = {"CAPABILITY_UNSPECIFIED", "CAPABILITY_PURGE_LOG", "CAPABILITY_USAGE_BOARD"}
ADAPTERS = "CAPABILITY_ADAPTERS"  # It needs a flag too, and has a test of its own.


def chat(length):
    return {"chat": {"messages": [{"role": "user", "content": "#" * length}]}}


PLAIN = chat(200) | {"max_tokens": 4, "sampling": {"logit_bias": {2: -100}}}  # It never ends early.


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    template = CHAT_TEMPLATE + "<think>"
    return write_checkpoint(tmp_path_factory.mktemp("model"), chat_template=template)


def test_every_capability_has_a_case():
    assert set(pb.Capability.keys()) == NEEDED_BY.keys() | NEEDED_BY_NO_REQUEST | {ADAPTERS}


@pytest.fixture(params=NEEDED_BY)
def capability(request):
    return request.param


@pytest.fixture
def old(versions, thinker, capability):
    worker = versions["old"].worker(thinker, "--threads=1")
    if pb.Capability.Value(capability) in Mirror(Peer(worker)).description.capabilities:
        pytest.skip(f"the earlier commit has {capability} too")
    return worker


def holdings(worker):
    """The chunks and records that it has. A request that it ran would leave some."""
    mirror = Mirror(Peer(worker))
    return {key for _, key in mirror.chunks}, mirror.records


@pytest.mark.parametrize("routing", ["prefix", "round-robin"])
def test_it_passes_over_an_old_worker_that_holds_its_conversation(
    versions, thinker, old, capability, routing
):
    versions["new"].scheduler([old]).client().generate(**PLAIN, conversation_id="chat")
    new = versions["new"].worker(thinker, "--threads=1")
    client = versions["new"].scheduler([old, new], f"--routing={routing}").client()
    wait_until(lambda: any(w.conversations for w in client.workers()), "the record is known")
    before = holdings(old)

    request = PLAIN | NEEDED_BY[capability] | chat(300)
    streams = [client.stream(**request, conversation_id="chat") for _ in range(8)]
    assert {Reply.collect(stream).finish.worker for stream in streams} == {new.address}
    assert holdings(old) == before


def test_it_is_refused_where_every_worker_is_old(versions, old, capability):
    client = versions["new"].scheduler([old]).client()
    with fails_with("UNAVAILABLE", *NEEDED_BY[capability]):
        client.generate(**PLAIN | NEEDED_BY[capability])
    assert holdings(old) == (set(), {})
    assert client.generate(**PLAIN).finish.worker == old.address


def test_it_does_not_fail_over_to_an_old_worker(versions, thinker, old, capability):
    new = versions["new"].worker(thinker, "--threads=1")
    client = versions["new"].scheduler([old, new]).client()
    stream = client.stream(**PLAIN | NEEDED_BY[capability] | {"max_tokens": 3000})
    next(stream), next(stream)
    new.kill()
    with fails_with("UNAVAILABLE"):
        list(stream)
    assert holdings(old) == (set(), {})


def test_an_adapters_request_never_reaches_an_old_worker(versions, thinker, tmp_path):
    old = versions["old"].worker(thinker, "--threads=1")
    given = adapters_flag(tuned=write_adapter(tmp_path, thinker))
    new = versions["new"].worker(thinker, "--threads=1", given)
    client = versions["new"].scheduler([old, new], "--routing=round-robin").client()
    assert {client.generate(**PLAIN, model="tuned").finish.worker for _ in range(4)} == {
        new.address
    }
    stream = client.stream(**PLAIN | {"max_tokens": 3000}, model="tuned")
    next(stream), next(stream)
    new.kill()
    with fails_with("UNAVAILABLE"):
        list(stream)
    assert holdings(old) == (set(), {})
