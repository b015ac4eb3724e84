"""Ways to break the protocol or a machine, each of which the simulation must catch."""

from functools import partial
from itertools import count
from unittest import mock

from relay.engine import steps, sweep
from relay.workflows.rules import guards
from tests.simulation.postgres import Postgres


def _returning(target, name, value):
    return partial(mock.patch.object, target, name, lambda *_: value)


def _a_new_key_for_each_try():
    hashed, tries = steps._hashed, count()
    return mock.patch.object(steps, "_hashed", lambda *fields: hashed(*fields, next(tries)))


SABOTAGES = {
    "no-fence": _returning(Postgres, "is_fenced", False),
    "no-version-check": _returning(Postgres, "is_outdated", False),
    "no-idempotency-key": _a_new_key_for_each_try,
    "no-wake-up": _returning(Postgres, "wake", []),
    "no-requeue": _returning(sweep, "_lost", []),
    "no-result-guard": _returning(guards, "_result_problem", None),
    "no-dispatch-guard": _returning(guards, "_dispatch_problem", None),
}
