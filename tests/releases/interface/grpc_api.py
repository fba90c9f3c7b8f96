"""What a client that was compiled against the release gets from each call."""

import json

import grpc
from releases import tenants
from releases.answers import TOOL
from releases.interface.facts import Facts, Topics, of_json
from releases.interface.http_api import WITH_A_CALL
from releases.service import GrpcClient, Json, Server, channel_to
from support.programs import DEADLINE, wait_until

_CHAT = {"messages": [{"role": "user", "content": "Hello"}], "tools": [json.dumps(TOOL)]}


def of_call(client: GrpcClient, method: str, key: str, /, **fields: object) -> Facts:
    try:
        messages = client.call(method, key, **fields)
    except grpc.RpcError as error:
        trailers = {f"the trailer {name} is sent" for name, _ in error.trailing_metadata()}
        return {f"the code is {error.code().name}"} | trailers
    return {"the code is OK"}.union(*map(of_json, messages))


def _standard_services(server: Server) -> Facts:
    """Their messages are short enough to spell out, which saves two packages."""
    with channel_to(server) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        facts = {
            f"the health service {name!r} is SERVING"
            for name, request in (("", b""), ("liveness", b"\x0a\x08liveness"))
            if check(request, DEADLINE) == b"\x08\x01"
        }
        reflect = channel.stream_stream(
            "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
        )
        (listing,) = reflect(iter([b"\x3a\x00"]), DEADLINE)
    services = ("reprise.v1.Inference", "reprise.v1.Admin")
    return facts | {f"reflection lists {name}" for name in services if name.encode() in listing}


def observe(server: Server, client: GrpcClient) -> Topics:
    """The tenant "metered" must have spent its quota."""

    def generate(key: str = tenants.LAB, **fields: object) -> Facts:
        return of_call(client, "Inference.Generate", key, **{"max_tokens": 20} | fields)

    def inference(method: str, **fields: object) -> Facts:
        return of_call(client, f"Inference.{method}", tenants.LAB, **fields)

    named: Json = {"conversation_id": "harbour"}
    topics = {"Generate": generate(chat=_CHAT, sampling=WITH_A_CALL, top_logprobs=2, **named)}
    wait_until(lambda: "the code is OK" in inference("GetConversation", **named), "it is recorded")
    topics |= {
        "Tokenize": inference("Tokenize", chat=_CHAT),
        "ListModels": inference("ListModels"),
        "GetConversation": inference("GetConversation", **named),
        "DeleteConversation": inference("DeleteConversation", **named),
        "ListWorkers": of_call(client, "Admin.ListWorkers", tenants.OPS),
        "PurgeTenant": of_call(client, "Admin.PurgeTenant", tenants.OPS, tenant="lab"),
        "a bad field": generate(text="Hello", max_tokens=0),
        "a wrong key": generate("wrong", text="Hello"),
        "not an admin": of_call(client, "Admin.ListWorkers", tenants.SHOP),
        "an unknown model": generate(text="Hello", model="absent"),
        "an unknown conversation": inference("GetConversation", conversation_id="absent"),
        "an unknown worker": of_call(client, "Admin.DrainWorker", tenants.OPS, worker="absent"),
        "an unknown fingerprint": generate(text="Hello", fingerprint="absent"),
        "a spent quota": generate(tenants.METERED, tokens={"ids": [1] * 4}),
        "standard services": _standard_services(server),
    }
    return {f"gRPC: {name}": facts for name, facts in topics.items()}
