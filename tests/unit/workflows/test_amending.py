"""The policy that an amendment takes over."""

import pytest

from relay.base.errors import Refused
from relay.contracts.authorization import Flag
from relay.contracts.config import Config
from relay.workflows.rules import amending
from relay.workflows.state import Delivered, State
from tests.support.things import spec


def policy(earlier, state=None, *, trusted=True, **config):
    today = Config.model_validate(config)
    return amending.policy(earlier, state or State(), today, trusted=trusted)


def test_invariant_3_only_the_tasks_own_repeatable_grants_carry_over():
    earlier, approved = spec(grant=["network", "publish"]), State(granted={Flag.CREDENTIALS})
    assert policy(earlier, approved).flags == {Flag.SHELL, Flag.NETWORK}
    assert policy(earlier, approved, trusted=False).flags == {Flag.SHELL}
    assert policy(earlier, authorization={"network": False}).flags == {Flag.SHELL}


def test_a_push_that_an_approval_allowed_is_asked_for_again():
    pushed = State(granted={Flag.GIT_PUSH}, delivered=Delivered(mode="branch", pushed=True))
    found = policy(spec(deliver="branch"), pushed)
    assert Flag.GIT_PUSH in found.needed_flags - found.flags
    with pytest.raises(Refused, match="git_push = false"):
        policy(spec(deliver="branch"), pushed, authorization={"git_push": False})


def test_todays_settings_narrow_the_policy_and_never_widen_it():
    before = {"checks": ["a"], "allowed_changes": ["src", "docs"], "budget": {"tokens": 10}}
    earlier = spec(before, check=[])
    looser = policy(earlier, budget={"tokens": 99, "attempts": 9})
    assert (looser.checks, looser.max_tokens, looser.max_attempts) == (("a",), 10, 3)
    assert looser.boundary == earlier.boundary

    tighter = policy(earlier, checks=["b"], allowed_changes=["src"], prove=True, budget={"cost": 1})
    assert (tighter.checks, tighter.prove, tighter.max_cost) == (("a", "b"), True, 1)
    assert [bool(tighter.boundary.objection(p)) for p in ("src/a", "docs/a")] == [False, True]
    assert policy(spec(before, check=["own"]), checks=["b"]).checks == ("own",)
