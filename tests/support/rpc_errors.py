import contextlib

import grpc
import pytest


@contextlib.contextmanager
def fails_with(code, *fragments):
    """Expects a call to fail with the status named `code`, and each fragment in its message."""
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert caught.value.code().name == code, caught.value.details()
    for fragment in fragments:
        assert str(fragment) in caught.value.details()
