"""Requests that a web page has made a browser send, and bodies that are compressed."""

import gzip
import json

import pytest
from support.http_client import COMPLETIONS, fetch
from support.programs import run
from support.tenants import write_tenants

SHORT = {"prompt": [5, 6, 7], "max_tokens": 3, "seed": 1}
APP, OTHER = "https://app.example", "https://other.example"
PREFLIGHT = {
    "method": "OPTIONS",
    "access_control_request_method": "POST",
    "access_control_request_headers": "authorization,content-type,x-stainless-os",
}


@pytest.fixture(scope="module")
def worker(stand_in_for_module):
    return stand_in_for_module()


@pytest.fixture(scope="module")
def keyless(launch_for_module, worker):
    return launch_for_module.scheduler([worker])


@pytest.mark.parametrize("origin", [OTHER, "null", "http://localhost:3000", ""])
def test_no_page_may_call_a_keyless_service(keyless, worker, origin):
    served = len(worker.requests)
    for host in (f"127.0.0.1:{keyless.http_port}", "other.example"):
        answer = fetch(
            keyless, COMPLETIONS, SHORT, origin=origin, host=host, content_type="text/plain"
        )
        assert answer.status == 403
        assert "--cors-origins" in answer.error["message"]
        assert "access-control-allow-origin" not in answer.headers
    assert fetch(keyless, COMPLETIONS, origin=origin, **PREFLIGHT).status == 403
    assert len(worker.requests) == served


def test_a_page_cannot_read_by_pointing_its_own_name_at_loopback(keyless):
    for name in ("other.example", "localhost.other.example", "127.0.0.1.other.example."):
        for path in ("/v1/models", "/metrics"):
            answer = fetch(keyless, path, host=f"{name}:{keyless.http_port}")
            assert answer.status == 403
            assert "Host" in answer.error["message"]


def test_programs_and_proxies_need_no_flag(keyless):
    names = ("127.0.0.1", "LocalHost", "[::1]", "my-laptop", "host.docker.internal")
    direct = [f"{name}:{keyless.http_port}" for name in names]
    for host in [*direct, "llm.example", "llm.example:443"]:
        form = "application/x-www-form-urlencoded"  # As `curl -d` says.
        assert fetch(keyless, COMPLETIONS, SHORT, host=host, content_type=form).status == 200


def test_a_service_with_keys_or_open_on_purpose_takes_any_host(launch, worker, tmp_path):
    keyed = launch.scheduler([worker], write_tenants(tmp_path / "t", a={}))
    for server in (keyed, launch.scheduler([worker], "--allow-unauthenticated")):
        headers = {"host": f"llm.example:{server.http_port}", "authorization": "Bearer a-key"}
        assert fetch(server, COMPLETIONS, SHORT, **headers).status == 200
    answer = fetch(keyed, COMPLETIONS, SHORT, origin=OTHER, authorization="Bearer a-key")
    assert (answer.status, answer.headers["access-control-allow-origin"]) == (200, None)


def test_a_listed_page_may_call_and_read_streams_and_errors(launch, worker, tmp_path):
    flags = [
        write_tenants(tmp_path / "t", a={}),
        "--cors-origins=http://x, HTTPS://App.example:443/",
    ]
    server = launch.scheduler([worker], *flags)
    preflight = fetch(server, COMPLETIONS, origin=APP, **PREFLIGHT)
    allowed = preflight.headers["access-control-allow-headers"]
    assert allowed == PREFLIGHT["access_control_request_headers"]
    assert "POST" in preflight.headers["access-control-allow-methods"]
    answers = [preflight] + [
        fetch(server, COMPLETIONS, body, origin=APP, authorization=f"Bearer {key}")
        for body, key in [(SHORT, "a-key"), (SHORT | {"stream": True}, "a-key"), (SHORT, "wrong")]
    ]
    assert [answer.status for answer in answers] == [200, 200, 200, 401]
    for answer in answers:
        assert answer.headers["access-control-allow-origin"] == APP
        assert answer.headers["vary"] == "Origin"
    assert fetch(server, COMPLETIONS, origin=APP + ".other.example", **PREFLIGHT).status == 403


def test_a_star_lists_every_page(launch, worker):
    answer = fetch(launch.scheduler([worker], "--cors-origins=*"), COMPLETIONS, SHORT, origin=OTHER)
    assert (answer.status, answer.headers["access-control-allow-origin"]) == (200, OTHER)


@pytest.mark.parametrize("origin", ["app.example", "https://app.example/chat", "https://*.example"])
def test_an_origin_that_no_browser_would_send_is_refused(origin):
    result = run("reprise-scheduler", f"--cors-origins={origin}")
    assert result.returncode == 2
    assert origin in result.stderr


def test_a_compressed_body_is_refused_by_its_header(keyless):
    body = gzip.compress(json.dumps(SHORT).encode())
    answer = fetch(keyless, COMPLETIONS, body, content_encoding="gzip")
    assert (answer.status, answer.headers["accept-encoding"]) == (415, "identity")
    assert "Content-Encoding: gzip" in answer.error["message"]
    answer = fetch(keyless, COMPLETIONS, method="POST", transfer_encoding="gzip, chunked")
    assert "Transfer-Encoding: gzip" in answer.error["message"]
    assert fetch(keyless, COMPLETIONS, SHORT, content_encoding="identity").status == 200
