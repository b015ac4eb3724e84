"""How each API's report of usage is read, counted and priced."""

import json

import pytest

from relay.contracts.cost import Cost
from relay.gateway.model_api import ANTHROPIC, OPENAI, OPENAI_CHAT, Meter, is_allowed_request
from relay.gateway.prices import cost_of
from relay.gateway.usage import COST_SPENT, PRICE_UNKNOWN, TurnBudget, Usage

DETAILS = {"cached_tokens": 900, "cache_write_tokens": 60}
RESPONSES = {"input_tokens": 1000, "input_tokens_details": DETAILS, "output_tokens": 20}
CHAT = {"prompt_tokens": 1000, "prompt_tokens_details": DETAILS, "completion_tokens": 20}
MESSAGES = {"input_tokens": 40, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 60}
WORDS = {"model": "answered", "choices": [{"delta": {"content": "word" * 50}}], "usage": None}


def metered(api, events, request=b'{"model": "asked"}'):
    meter = Meter(api, request)
    for event in events:
        meter.read(f"data: {json.dumps(event)}".encode())
    meter.read(b"data: [DONE]")
    return meter.total()


@pytest.mark.parametrize(
    ("api", "events"),
    [
        (OPENAI, [{"response": {"model": "answered", "usage": RESPONSES}}]),
        (OPENAI_CHAT, [WORDS, {"model": "answered", "choices": [], "usage": CHAT}]),
        (
            ANTHROPIC,
            [
                {
                    "type": "message_start",
                    "message": {"model": "answered", "usage": MESSAGES | {"output_tokens": 1}},
                },
                {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 20}},
            ],
        ),
    ],
)
def test_every_api_gives_the_same_usage_and_a_cache_read_counts_a_tenth(api, events):
    usage = metered(api, events)
    assert usage == Usage("answered", input=40, cache_read=900, cache_write=60, output=20)
    assert usage.tokens == 40 + 90 + 60 + 20


def test_an_answer_that_names_no_model_is_the_requested_ones():
    assert metered(OPENAI, [{"usage": RESPONSES}]).model == "asked"


def test_a_chat_stream_without_usage_is_estimated():
    assert metered(OPENAI_CHAT, [WORDS], b" " * 400) == Usage("answered", input=100, output=50)


def test_a_chat_stream_is_made_to_report_its_usage():
    asked = {"stream": True, "stream_options": {"include_usage": False, "other": 1}}
    sent = json.loads(OPENAI_CHAT.prepare(json.dumps(asked).encode()))
    assert sent == {"stream": True, "stream_options": {"include_usage": True, "other": 1}}
    assert OPENAI_CHAT.prepare(b'{"stream": false}') == b'{"stream": false}'


@pytest.mark.parametrize(
    ("request_", "allowed"),
    [
        ({"web_search_options": {}}, False),
        ({"messages": [{"type": "image_url", "image_url": {"url": "https://a.test"}}]}, False),
        ({"messages": [{"type": "image_url", "image_url": {"url": "data:image/png,"}}]}, True),
    ],
)
def test_a_chat_request_may_not_make_the_server_fetch(request_, allowed):
    assert is_allowed_request(json.dumps(request_).encode()) is allowed


@pytest.mark.parametrize(
    ("usage", "usd"),
    [
        # Dollars for a million tokens: 3 in, 0.30 read, 3.75 written, 6 for an hour, 15 out.
        (Usage("claude-sonnet-4-6", 1000, 10_000, 3000, 100, cache_write_1h=1000), 0.021),
        # 5 in, 0.50 read, 30 out.
        (Usage("gpt-5.5", 1000, 10_000, output=100, server=OPENAI.default_url), 0.013),
        (Usage("gpt-5.5", 1000, 10_000, output=100, tier="flex"), 0.0065),
    ],
)
def test_each_kind_of_token_has_its_own_price(usage, usd):
    assert cost_of(usage) == Cost(usd=usd, tokens=usage.tokens)


def test_a_price_that_may_not_be_the_bill_says_why():
    assert cost_of(Usage("gpt-5.5", 1, subscription=True)).billing == ("subscription",)
    assert cost_of(Usage("gpt-5.5", 1, server="http://127.0.0.1:4000")).billing == ("other_server",)
    local = Usage("qwen3:8b", 1, server="http://127.0.0.1:11434/v1")
    assert cost_of(local) == Cost(unpriced=("qwen3:8b",))


def test_running_totals_cost_what_the_whole_call_does():
    """The output of a long prompt is dearer, which the output alone would not show."""
    start, end = Usage("gpt-5.5", 300_000, output=1), Usage("gpt-5.5", 300_000, output=1000)
    budget = TurnBudget()
    budget.charge(start)
    budget.charge(end, replaces=start)
    assert (budget.tokens, budget.cost) == (end.tokens, cost_of(end))


def test_a_cost_budget_ends_when_it_is_spent_or_a_price_is_unknown():
    spent, blind, unlimited = TurnBudget(max_cost=0.01), TurnBudget(max_cost=100), TurnBudget()
    spent.charge(Usage("gpt-5.5", 1000))
    assert spent.problem() is None
    spent.charge(Usage("gpt-5.5", 1000))
    for budget in (blind, unlimited):
        budget.charge(Usage("qwen3:8b", 1))
    assert (spent.problem(), blind.problem()) == (COST_SPENT, PRICE_UNKNOWN)
    assert unlimited.problem() is None
