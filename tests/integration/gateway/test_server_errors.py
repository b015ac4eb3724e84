"""Each error of the vendors' servers leads to the same thing, whoever reads it."""

import json

import httpx2
import pytest

from relay.base.errors import RelayError, TryLater, Unavailable
from relay.executors.registry import EXECUTORS
from relay.gateway import model_api
from relay.gateway.api_errors import ApiError, Kind
from relay.gateway.server import Gateway
from relay.gateway.usage import TurnBudget
from relay.transports.responses import api as responses_api
from tests.support.model_server import ModelServer
from tests.support.scripts import SAYS
from tests.support.things import KEY
from tests.support.vendor_errors import ERRORS

BILLING, ACCESS = (Unavailable, "credit, spend limits"), (Unavailable, "the account's access")
BUSY, AGENTS_FAULT = (TryLater, ""), None
EXPECTED = {
    **dict.fromkeys(("no credit", "no credit in a stream", "payment", "not in the plan"), BILLING),
    **dict.fromkeys(("spend limit", "workspace limit", "tier cap"), BILLING),
    "bad key": (Unavailable, "OPENAI_API_KEY"),
    **dict.fromkeys(("forbidden model", "unknown model", "unknown model as a 400"), ACCESS),
    "model not in the plan": ACCESS,
    **dict.fromkeys(("rate limit", "plan limit", "overload", "overload in a stream"), BUSY),
    **dict.fromkeys(("slow down in a stream", "server error in a stream"), BUSY),
    "long prompt": AGENTS_FAULT,
}


def said_by_server(step):
    body = step.get("body", {"error": step.get("fails")})
    return (body.get("detail") or body["error"]["message"]).rstrip(".")


def assert_as_expected(raised, step, expected):
    kind, fix = expected
    assert type(raised) is kind
    assert said_by_server(step) in str(raised)
    assert fix in str(raised)


@pytest.mark.parametrize(("vendor", "name"), [(v, name) for v in ERRORS for name in ERRORS[v]])
def test_the_gateway_tells_whose_fault_an_error_is(vendor, name):
    api, step = getattr(model_api, vendor), ERRORS[vendor][name]
    with ModelServer([step]) as server:
        key = model_api.Credential({api.key_header: KEY}, KEY, "Set a valid OPENAI_API_KEY.")
        gateway = Gateway(api, server.url, key, TurnBudget(), lambda: None)
        with gateway.serving() as port:
            url = f"http://127.0.0.1:{port}{api.model_calls[0]}"
            headers = {"x-api-key": gateway.token}
            httpx2.post(url, json={"stream": True}, headers=headers)
    assert gateway.failed_calls == 1
    if EXPECTED[name] is AGENTS_FAULT:
        assert gateway.fault.kind is Kind.REQUEST
    else:
        with pytest.raises(RelayError) as raised:
            gateway.raise_if_server_failed("It failed.")
        assert_as_expected(raised.value, step, EXPECTED[name])


@pytest.mark.parametrize("name", ERRORS["OPENAI"])
def test_a_decider_or_planner_reads_an_error_as_the_gateway_does(name):
    step, schema = ERRORS["OPENAI"][name], {"title": "Verdict"}
    with ModelServer(decisions=[step]) as server, pytest.raises(RelayError) as raised:
        responses_api.ask(KEY, server.url, "gpt-x", "Decide.", "Well?", schema)
    assert_as_expected(raised.value, step, EXPECTED[name] or (Unavailable, ""))
    assert server.decider_requests[0]["body"]["instructions"].endswith(json.dumps(schema))


@pytest.mark.parametrize(
    ("status", "body", "kind", "words"),
    [
        (404, b"404 page not found", Kind.ACCESS, "404 page not found"),
        (404, b'{"error": "model \'qwen\' not found"}', Kind.ACCESS, "model 'qwen' not found"),
        (301, b"", Kind.ACCESS, "301: no reason given"),
        (400, b'{"error": {"type": "api_error", "message": "Bad"}}', Kind.REQUEST, "400: Bad"),
        (502, b"<html>\n\xff" * 1000, Kind.BUSY, "502: <html>"),
        (500, b"[" * 100_000, Kind.BUSY, "500: ["),
        (429, b'{"error": {"code": [1], "details": 2, "message": null}}', Kind.BUSY, "429"),
    ],
    ids=["text", "string", "redirect", "broad type", "html", "deep", "odd fields"],
)
def test_an_error_of_any_other_server_is_read_by_its_status(status, body, kind, words):
    error = ApiError.of_response(status, {}, body)
    assert error.kind is kind
    assert words in str(error)
    assert len(str(error)) < 1100


@pytest.mark.parametrize("agent", SAYS)
def test_an_empty_balance_or_an_unknown_model_asks_a_person_and_uses_no_attempt(
    bench, model, monkeypatch, agent
):
    bench.executors.update(EXECUTORS)
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    says = SAYS[agent]
    server = model(vendor=says.vendor)
    bench.submit(executor=agent, budget={"attempts": 1})
    for name in ("no credit", "unknown model"):
        server.script = server.decisions = [step := ERRORS[says.vendor][name]]
        assert said_by_server(step) in bench.work()["attention"][-1]["message"]
        bench.reply("retry")

    server.script, server.requests = [says.runs("echo new > value.txt"), says.claims()], []
    view = bench.work()
    assert (view["workflow"]["state"], len(view["attempts"])) == ("COMPLETED", 1)
