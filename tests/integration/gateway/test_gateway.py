"""What the gateway counts, and whom it blames."""

import json
import time
from email.utils import formatdate

import httpx2
import pytest

from relay.base.errors import TryLater, Unavailable
from relay.executors.access import Key
from relay.gateway.api_errors import ApiError
from relay.gateway.model_api import ANTHROPIC, OPENAI
from relay.gateway.server import Gateway
from tests.support.model_server import ModelServer
from tests.support.things import KEY

START = {
    "type": "message_start",
    "message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}},
}
WORDS = {"type": "content_block_delta", "delta": {"text": "word" * 50}}


def delta(**usage):
    return {"type": "message_delta", "delta": {}, "usage": usage}


def gateway_for(api, counted, url="http://127.0.0.1:9"):
    return Gateway(api, url, Key(api, KEY, "A_KEY"), 10_000, counted.append, lambda: None)


def line(event):
    return f"data: {json.dumps(event)}".encode()


@pytest.mark.parametrize(
    ("api", "events", "tokens"),
    [
        (ANTHROPIC, [START, WORDS, delta(output_tokens=5), delta(output_tokens=20)], 120),
        (ANTHROPIC, [START, delta(input_tokens=130, output_tokens=20)], 150),
        (ANTHROPIC, [START, WORDS], 150),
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
    with gateway_for(api, counted).metering(request_bytes=4000) as take:
        for event in events:
            take(line(event))
    assert sum(counted) == tokens


def test_a_call_that_outlasts_the_attempt_is_counted_before_it_ends_and_never_after():
    counted = []
    gateway = gateway_for(ANTHROPIC, counted)
    with gateway.metering(4000) as take:
        with gateway.serving():
            take(line(START))
            take(line(WORDS))
        assert sum(counted) == 150
        take(line(delta(output_tokens=999)))
    assert sum(counted) == 150


def test_an_overload_in_the_middle_of_a_stream_is_not_the_agents_fault():
    gateway = gateway_for(ANTHROPIC, [])
    with gateway.metering(0) as take:
        take(line({"type": "error", "error": {"type": "overloaded_error"}}))
    with pytest.raises(TryLater):
        gateway.raise_if_server_failed("It failed.")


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
