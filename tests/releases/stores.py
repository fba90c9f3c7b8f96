"""KV stores that a release's workers write, and what a later build must find in them."""

import shutil
from pathlib import Path

from releases import tenants
from releases.answers import some_ids
from releases.release import Release, write_json
from releases.service import GrpcClient, Json, Server, serving
from support.programs import wait_until

# Each is named after its model. GLM's chunks have the MTP layer's state.
STORES = ["qwen2", "qwen3-moe", "glm"]
CHUNK_TOKENS = 16
CONVERSATION, DELETED = "harbour", "deleted"

# By a tenant's key. In both, prefill writes some rows of a chunk and decode the others.
_PROMPT_TOKENS = {tenants.SHOP: 24, tenants.LAB: 8}
_SAMPLING = {"temperature": 1, "seed": 5, "max_tokens": 12, "ignore_eos": True}


def next_turn(server: Server, key: str, history: list[int], **options: object) -> Json:
    reply = server.complete({"prompt": history} | _SAMPLING | options, key)
    return {
        "cached_tokens": reply["usage"]["prompt_tokens_details"]["cached_tokens"],
        "digest": reply["reprise"]["digest"],
    }


def conversation(client: GrpcClient, key: str, name: str) -> Json:
    """What a store keeps of a conversation."""
    (record,) = client.call("Inference.GetConversation", key, conversation_id=name)
    kept = ("conversation_id", "fingerprint", "tokens", "canonical_end", "updated_unix_ms")
    return {field: record[field] for field in kept}


def _converse(server: Server, client: GrpcClient, key: str, name: str, tokens: int) -> list[int]:
    """Returns the history once the scheduler has heard of the turn's record."""

    def records() -> int:
        (fleet,) = client.call("Admin.ListWorkers", tenants.OPS)
        return int(fleet["workers"][0].get("conversations", 0))

    before, prompt = records(), some_ids(tokens)
    reply = server.complete({"prompt": prompt, "conversation_id": name} | _SAMPLING, key)
    wait_until(lambda: records() > before, "the conversation has a record")
    return [*prompt, *reply["reprise"]["token_ids"]]


def record(release: Release, name: str, device: str, scratch: Path) -> None:
    """Keeps what `serve` leaves in --kv-dir as `kv`, beside `expected.json`."""
    flags = [f"--kv-dir={scratch / 'kv'}", f"--chunk-tokens={CHUNK_TOKENS}"]
    model = release.checkpoint(name, scratch)
    expected = {}
    with serving(model, device, f"--tenants={release.tenants}", *flags) as server:
        client = GrpcClient(server, release.descriptors)
        for key, tokens in _PROMPT_TOKENS.items():
            history = _converse(server, client, key, CONVERSATION, tokens)
            cold = next_turn(server, key, history, bypass_cache=True)
            expected[key] = {
                "conversation": conversation(client, key, CONVERSATION),
                "history": " ".join(map(str, history)),
                "next_turn": cold | {"cached_tokens": len(history) // CHUNK_TOKENS * CHUNK_TOKENS},
            }
        _converse(server, client, tenants.SHOP, DELETED, tokens=2)  # Too short to fill a chunk.
        client.call("Inference.DeleteConversation", tenants.SHOP, conversation_id=DELETED)
        assert server.stop() == 0
    folder = release.store(device, name)
    if folder.exists():
        shutil.rmtree(folder)
    write_json(folder / "expected.json", expected)
    shutil.copytree(scratch / "kv", folder / "kv")


def copy(store: Path, scratch: Path) -> Path:
    """A --kv-dir with the modes that the worker gave it, which git does not keep."""
    folder = Path(shutil.copytree(store / "kv", scratch / "kv", copy_function=shutil.copyfile))
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o700 if path.is_dir() else 0o600)
    return folder
