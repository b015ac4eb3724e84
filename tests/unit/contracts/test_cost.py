"""How amounts of money are read and written."""

import pytest

from relay.base.errors import InvalidInput
from relay.contracts.config import CONFIG_FILE, load_config
from relay.contracts.cost import Cost, parse_dollars, spending
from relay.contracts.receipt import CostEntry


@pytest.mark.parametrize(
    ("typed", "usd"),
    [
        *((typed, 5) for typed in (5, 5.0, "5", "$5", " $ 5.00 ", "5$", "5 usd", "US$5", "USD 5")),
        *((typed, 0.5) for typed in (0.5, "0.50", ".5", "$.50")),
        ("$1,500.25", 1500.25),
    ],
)
def test_an_amount_is_read_as_people_type_it(typed, usd):
    assert parse_dollars(typed) == usd


@pytest.mark.parametrize(
    "typed",
    [
        *("0,50", "1,500", "1.500,00", "€5", "50c", "5k", "1e3", "-5", "", "bash.50", "nan"),
        *("9" * 400, 0, -1, True, None, float("nan"), float("inf"), 10**400),
    ],
    ids=lambda typed: repr(typed)[:12],
)
def test_an_ambiguous_or_impossible_amount_is_refused(typed):
    with pytest.raises(ValueError, match="must be"):
        parse_dollars(typed)


def test_relay_toml_names_a_bad_amount(tmp_path):
    (tmp_path / CONFIG_FILE).write_text('[budget]\ncost = "$2.50"\n')
    assert load_config(tmp_path).budget.cost == 2.5
    (tmp_path / CONFIG_FILE).write_text('[budget]\ncost = "2,50"\n')
    with pytest.raises(InvalidInput, match=r"budget\.cost must be US dollars"):
        load_config(tmp_path)


@pytest.mark.parametrize(
    ("cost", "said", "usd"),
    [
        (Cost(usd=1234.5, tokens=10), "$1,234.50", "1234.50000000"),
        (Cost(usd=0.00421, tokens=10), "$0.0042", "0.00421000"),
        (Cost(usd=0.00001, tokens=10), "under $0.0001", "0.00001000"),
        (Cost(usd=2, tokens=10, billing=["subscription"]), "$2.00 at list price", "2.00000000"),
        (Cost(usd=2, tokens=9), "at least $2.00", None),
        (Cost(usd=2, tokens=10) + Cost.unreported("aider"), "at least $2.00", None),
        (Cost(), "cost unknown", None),
    ],
)
def test_a_part_of_a_cost_is_never_given_as_the_whole(cost, said, usd):
    assert spending(10, cost.document(10)) == f"10 tokens, {said}"
    assert CostEntry.of(cost.summary(10)).usd == usd
