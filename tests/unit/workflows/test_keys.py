"""Idempotency keys must find the workflows that earlier releases stored."""

from pathlib import Path

import pytest

from relay.contracts.launch import TaskFile
from relay.contracts.spec import Options
from relay.workflows.intake import keys

ROOT = Path("/srv/café's shop")
OBJECTIVE = 'Round "tax" — it\'s 5¢'
MANY_OPTIONS = {
    "allow": ["src/**"],
    "check": ["make 'test'", "é\n"],
    "grant": ["network"],
    "reviewer": "claude",
    "review": True,
    "budget": {"seconds": 60, "attempts": 2},
    "deliver": "patch",
    "command": "true",
}


def keys_of(task=OBJECTIVE, root=ROOT, kind=Options, **options):
    return keys.launch_keys(task, kind(**{"idempotency_key": "k1", **options}), root)


@pytest.mark.parametrize(
    ("given", "stored_by_135ce9a"),
    [
        ({}, "dda229a2d01f1e2e5b169b4857f19d7e58a1b3db63f633ae009ccb757224ba42"),
        (MANY_OPTIONS, "66ccb16a8fbc70fe3cf36c47b24615e0e271133f69f6d4911fdf92e306e82a69"),
        (
            {"grant": ["network", "git_push"], "sandbox": False, "model": "m"},
            "be6ff7bb69000ee79515ff1f40a512cf8e87ebbc657847cd4da8f970ca9fe02b",
        ),
        (
            {"task": TaskFile(name="task.json", data='{"id": "é"}\n'.encode())},
            "c7233eb35fcebf2de2f3be6d29ebfe161ad3b3a71c45559f1ce6fcf047ab8b7e",
        ),
    ],
)
def test_the_key_of_the_first_release_is_still_looked_up(given, stored_by_135ce9a):
    assert stored_by_135ce9a in keys_of(**given)


def test_another_key_task_option_or_workspace_is_another_submission():
    variants = [{}, {"idempotency_key": "k2"}, {"task": "Other."}, {"root": Path("/srv")}]
    found = [key for given in [*variants, MANY_OPTIONS] for key in keys_of(**given)]
    assert len(set(found)) == len(found) == 10
    assert keys_of(idempotency_key=None) == ()


def test_a_limit_on_cost_is_another_submission_under_every_version():
    assert not {*keys_of(budget={"cost": 5})} & {*keys_of()}


def test_every_option_is_listed():
    assert {*keys.OPTIONS} == {*Options.model_fields}


def test_a_new_option_changes_no_key_until_it_is_used(monkeypatch):
    class Later(Options):
        prove: bool = False

    before = keys_of()
    monkeypatch.setattr(keys, "OPTIONS", (*keys.OPTIONS, "prove"))
    assert keys_of(kind=Later) == before
    assert not {*keys_of(kind=Later, prove=True)} & {*before}
