"""What the gateway passes, what it counts, and whom it blames."""

import json
import socket
import time
from contextlib import closing, contextmanager
from email.utils import formatdate
from functools import partial
from http.client import HTTPConnection
from types import SimpleNamespace

import httpx2
import pytest

from relay.base import limits
from relay.base.errors import TryLater, Unavailable
from relay.executors.access import Access
from relay.gateway.api_errors import ApiError
from relay.gateway.model_api import ANTHROPIC, OPENAI, Credential
from relay.gateway.server import Gateway
from relay.gateway.usage import TurnBudget
from relay.sandbox import forwarding
from relay.transports.responses import api as responses
from tests.support.model_server import ModelServer, claims
from tests.support.things import KEY

START = {
    "type": "message_start",
    "message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}},
}
WORDS = {"type": "content_block_delta", "delta": {"text": "word" * 50}}


def delta(**usage):
    return {"type": "message_delta", "delta": {}, "usage": usage}


def budget(tokens, counted):
    return TurnBudget(tokens, on_charge=lambda tokens, cost: counted.append(tokens))


def credential(api):
    return Credential({api.key_header: api.key_format.format(KEY)}, KEY, "Set a valid A_KEY.")


def gateway_for(api, counted, url="http://127.0.0.1:9"):
    return Gateway(api, url, credential(api), budget(10_000, counted), lambda: None)


def line(event):
    return f"data: {json.dumps(event)}".encode()


@pytest.mark.parametrize(
    ("api", "events", "tokens"),
    [
        (ANTHROPIC, [START, WORDS, delta(output_tokens=5), delta(output_tokens=20)], 39),
        (ANTHROPIC, [START, delta(input_tokens=130, output_tokens=20)], 159),
        (ANTHROPIC, [START, WORDS], 69),
        (
            OPENAI,
            [{"response": {"usage": None}}, *[{"response": {"usage": {"total_tokens": 7}}}] * 2],
            7,
        ),
        (OPENAI, [{"response": {"usage": None}}, {"delta": "word" * 50}], 1050),
        (OPENAI, [{"response": {"error": {"code": "rate_limit_exceeded"}}}], 0),
    ],
)
def test_usage_is_counted_once_and_estimated_where_a_stream_is_cut_off(api, events, tokens):
    counted = []
    with gateway_for(api, counted).metering(b" " * 4000) as take:
        for event in events:
            take(line(event))
    assert sum(counted) == tokens


def test_a_call_that_outlasts_the_attempt_is_counted_before_it_ends_and_never_after():
    counted = []
    gateway = gateway_for(ANTHROPIC, counted)
    with gateway.metering(b" " * 4000) as take:
        with gateway.serving():
            take(line(START))
            take(line(WORDS))
        assert sum(counted) == 69
        take(line(delta(output_tokens=999)))
    assert sum(counted) == 69


@pytest.mark.parametrize(
    ("step", "error", "seconds", "agent_waits"),
    [
        ({"status": 429, "headers": {"retry-after": "2"}}, TryLater, 2, True),
        ({"status": 529, "headers": {"retry-after": "600"}}, TryLater, 600, False),
        ({"status": 429, "headers": {"retry-after": "inf"}}, TryLater, None, True),
        ({"status": 429, "code": "insufficient_quota"}, Unavailable, None, False),
    ],
)
def test_a_long_wait_is_left_to_relay(step, error, seconds, agent_waits):
    with ModelServer([step]) as server:
        gateway = gateway_for(OPENAI, [], server.url)
        with gateway.serving() as port:
            reply = httpx2.post(
                f"http://127.0.0.1:{port}/responses",
                json={"stream": True},
                headers={"authorization": f"Bearer {gateway.token}"},
            )
    assert ("retry-after" in reply.headers) == agent_waits
    with pytest.raises(error) as raised:
        gateway.raise_if_server_failed("It failed.")
    assert getattr(raised.value, "seconds", None) == seconds


def test_a_wait_may_be_given_as_a_date():
    headers = {"retry-after": formatdate(time.time() + 3600, usegmt=True)}
    assert ApiError.of_response(429, headers, b"<html>").seconds == pytest.approx(3600, abs=60)


@contextmanager
def gateway_to(server, tokens_left=1000):
    counted = []
    key = credential(OPENAI)
    gateway = Gateway(OPENAI, f"{server.url}/v1", key, budget(tokens_left, counted), lambda: None)
    with (
        gateway.serving() as port,
        httpx2.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"authorization": f"Bearer {gateway.token}"},
            trust_env=False,
        ) as client,
    ):
        yield client, counted


def test_the_gateway_adds_the_key_and_counts_tokens_until_the_budget_is_spent():
    with (
        ModelServer([claims()], [claims()]) as server,
        gateway_to(server, 200) as (client, counted),
    ):
        replies = [
            client.post("/responses", json={"stream": stream}) for stream in (True, False, True)
        ]
    assert [reply.status_code for reply in replies] == [200, 200, 400]
    assert "response.completed" in replies[0].text
    assert counted == [110, 110]
    assert server.requests[0]["headers"]["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("method", "path", "options", "status"),
    [
        ("POST", "/responses", {"json": {}, "headers": {"authorization": "Bearer guess"}}, 401),
        ("POST", "/files", {"json": {}}, 400),
        ("GET", "/responses", {}, 501),
        *(
            ("POST", "/responses", {"json": body}, 400)
            for body in [
                {"tools": [{"type": "web_search"}]},
                {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
                {"background": True},
                {"input": [{"content": [{"type": "input_image", "image_url": "https://a.test"}]}]},
                {"input": [{"content": [{"type": "input_file", "file_url": "https://a.test"}]}]},
                {"messages": [{"type": "image", "source": {"type": "url", "url": "a.test"}}]},
            ]
        ),
        ("POST", "/responses", {"content": b"not json"}, 400),
    ],
)
def test_the_gateway_passes_only_model_calls(method, path, options, status):
    with ModelServer([claims()], [claims()]) as server, gateway_to(server) as (client, _):
        assert client.request(method, path, **options).status_code == status
    assert server.requests == server.decider_requests == []


def test_the_users_socks_proxy_is_used_but_not_for_a_local_model(monkeypatch):
    asked = []

    def socks5(connection):
        connection.recv(3)
        connection.sendall(b"\5\0")
        asked.append(connection.recv(300)[5:-2])
        with socket.create_connection(server.server_address) as upstream:
            connection.sendall(b"\5\0\0\1" + bytes(6))
            forwarding.splice(connection, upstream)

    with ModelServer([claims()], [claims()]) as server, forwarding.on_loopback(socks5) as port:
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{port}")
        for reached in (server, SimpleNamespace(url="http://localhost.test")):
            with gateway_to(reached) as (client, _):
                assert "response.completed" in client.post("/responses", json={"stream": True}).text
        assert responses.ask(KEY, f"{server.url}/v1", "m", "", "", {}).text
    assert asked == [b"localhost.test"]


@pytest.mark.parametrize("key", [f"\u201c{KEY}\u201d", f"{KEY}\n{KEY}"])
def test_a_key_that_http_cannot_carry_is_named_and_not_retried(key):
    url = "http://127.0.0.1:9"
    for call in (Access(OPENAI, url, key).gateway, partial(responses.client, key, url)):
        with pytest.raises(Unavailable, match="OPENAI_API_KEY holds a character") as raised:
            call(1)
        assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    "step", [{"status": 200, "body": {"error": "Unexpected endpoint"}}, {"page": "<p>Unexpected"}]
)
def test_a_200_for_a_wrong_path_uses_up_no_attempt(step):
    with ModelServer([step]) as server:
        gateway = gateway_for(OPENAI, [], server.url)
        with gateway.serving() as port:
            url, token = f"http://127.0.0.1:{port}/responses", {"x-api-key": gateway.token}
            httpx2.post(url, json={"stream": True}, headers=token)
    with pytest.raises(Unavailable, match=r"answered 200: .*Unexpected.* the server's URL"):
        gateway.raise_if_server_failed("")


def test_a_key_that_the_provider_quotes_does_not_get_back_in():
    with ModelServer([{"status": 401, "code": KEY}]) as server, gateway_to(server) as (client, _):
        assert client.post("/responses", json={"stream": True}).json()["error"]["code"] == "[key]"


@pytest.mark.parametrize(
    ("method", "token", "status"), [("POST", "guess", 401), ("POST", None, 413), ("PUT", None, 501)]
)
def test_a_refusal_reaches_a_client_that_is_still_sending(method, token, status):
    body = b" " * (limits.MODEL_REQUEST + 1)  # more than the sockets' buffers hold
    gateway = gateway_for(OPENAI, [])
    with gateway.serving() as port, closing(HTTPConnection("127.0.0.1", port)) as client:
        client.request(method, "/responses", body, {"x-api-key": token or gateway.token})
        with client.getresponse() as response:
            assert (response.status, bool(response.read())) == (status, True)
