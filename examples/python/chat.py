"""Holds a conversation with a Reprise service, one turn for each message.

    pip install grpcio grpcio-tools
    PYTHONPATH=proto python examples/python/chat.py 127.0.0.1:50051 "Hello" "Tell me more"

PYTHONPATH names the folder that holds reprise/v1/inference.proto, which is compiled on the fly.
"""

import os
import sys

import grpc

messages, services = grpc.protos_and_services("reprise/v1/inference.proto")


def converse(address: str, questions: list[str]) -> None:
    stub = services.InferenceStub(grpc.insecure_channel(address))
    key = os.environ.get("REPRISE_API_KEY")
    metadata = [("authorization", f"Bearer {key}")] if key else []

    request = messages.GenerateRequest(max_tokens=64, sampling={"seed": 1})
    for question in questions:
        # Every request carries the whole history. The service finds what it has cached.
        request.chat.messages.add(role="user", content=question)
        reply = ""
        for response in stub.Generate(request, metadata=metadata):
            reply += response.delta.text
            print(response.delta.text, end="", flush=True)
        finish = response.finish
        print(f"\n[{finish.cached_tokens} tokens cached, digest {finish.digest}]")
        request.chat.messages.add(role="assistant", content=reply)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("usage: chat.py ADDRESS MESSAGE...")
    try:
        converse(sys.argv[1], sys.argv[2:])
    except grpc.RpcError as error:
        sys.exit(f"error: {error.details()}")
