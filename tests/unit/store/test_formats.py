"""Stored documents, as an older and a newer release read them."""

import json

import pytest

from relay.base import documents
from relay.base.errors import InvalidInput, NewerFormat, UnreadableRecord
from relay.contracts import receipt
from relay.contracts.config import Config
from relay.contracts.proof import Alteration, FailingTest, Proof
from relay.contracts.result import Work
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import Stored
from relay.reviews.machine import ConversationState, Progress
from relay.store import formats
from relay.workflows import machine, outcome
from relay.workflows.state import Attempt, Delivered, Ending, State
from tests.support.story import Story, completed, decided, started, verified


def test_a_spec_of_format_1_opens_and_is_written_back_as_format_2():
    stored = formats.dump(spec := Story().spec)
    assert stored["format"] == 2
    added = ("prove", "allow_known_failures", "race", "format")
    first = {name: value for name, value in stored.items() if name not in added}
    assert formats.dump(formats.load(WorkflowSpec, first, "W-t")) == formats.dump(spec)


def test_a_stored_config_may_have_an_unknown_key_but_the_users_file_may_not():
    stored = formats.dump(Story().spec)
    stored["config"] |= {"colour": True, "budget": {"dollars": 5}}
    again = formats.dump(formats.load(WorkflowSpec, stored, "W-t"))["config"]
    assert (again["colour"], again["budget"]["dollars"]) == (True, 5)
    with pytest.raises(InvalidInput, match="colour is not a known key"):
        documents.validate(Config, {"colour": True}, "relay.toml")


def test_a_step_keeps_unknown_keys_at_every_depth_and_no_view_shows_them():
    story = Story(started(), completed())
    stored = formats.dump(story.state) | {"grade": "proven"}
    stored["attempts"][0]["claim"]["cost"] = {"cents": 3}
    state = machine.step(story.spec, formats.load(State, stored, "W-t"), verified(0)).state
    written = formats.dump(state)
    assert (written["stage"], written["grade"]) == ("decide", "proven")
    assert written["attempts"][0]["claim"]["cost"] == {"cents": 3}
    assert "cost" not in outcome.result(story.spec, state).model_dump_json()


class Third(Stored):
    format_version = 3

    steps: tuple[int, ...]

    @classmethod
    def upgraded(cls, document, version):
        return {"steps": [*document["steps"], version]}


def test_an_older_format_is_upgraded_step_by_step_and_a_newer_one_is_refused():
    assert formats.dump(formats.load(Third, {"steps": []}, "x")) == {"steps": [1, 2], "format": 3}
    assert formats.load(Third, {"steps": [], "format": 2}, "x").steps == (2,)
    with pytest.raises(NewerFormat, match=r"of W-t has format 4.*Upgrade Relay"):
        formats.load(Third, {"steps": [], "format": 4}, "W-t")


@pytest.mark.parametrize("stored", [[], None, {"format": "1"}, {"status": "hunter2"}])
def test_a_damaged_document_is_named_but_not_quoted(stored):
    with pytest.raises(UnreadableRecord, match="of W-t cannot be read") as raised:
        formats.load(State, stored, "W-t")
    assert "hunter2" not in str(raised.value)


def test_a_field_cannot_join_the_receipt_without_a_new_version():
    def names(model):
        nested = {
            "checks": {"__all__": {*receipt.CheckEntry.model_fields}},
            "flagged_files": {"__all__": {*receipt.Flagged.model_fields}},
            "nodes": {"__all__": {*receipt.NodeEntry.model_fields}},
            "grants": {"__all__": {*receipt.Grant.model_fields}},
            "steers": {"__all__": {*receipt.SteerEntry.model_fields}},
            "amends": {*receipt.AmendsEntry.model_fields},
            "fixes": {*receipt.Fix.model_fields},
            "review": dict.fromkeys(receipt.ReviewEntry.model_fields, True)
            | {"waived": {"__all__": {*receipt.WaivedEntry.model_fields}}},
            "cost": {*receipt.CostEntry.model_fields},
            "proof": dict.fromkeys(receipt.ProofEntry.model_fields, True)
            | {
                "altered": {"__all__": {*receipt.AlterationEntry.model_fields}},
                "totals": {*receipt.Totals.model_fields},
            },
        }
        return dict.fromkeys(model.model_fields, True) | nested

    assert receipt.FIELDS[receipt.VERSION] == names(receipt.Receipt)


def test_an_old_receipt_is_rebuilt_without_the_fields_of_a_later_version(monkeypatch):
    class Later(receipt.Receipt):
        grade: str = "proven"

    story = Story(started(), completed(), verified(0), decided("COMPLETE"), deliver="patch")
    first = outcome.receipt(story.spec, story.state)
    stored, later = first.sealed(), Later(**dict(first.but(version=4)))
    with pytest.raises(NewerFormat, match="version 4"):
        receipt.version_of({"version": 4}, "W-t")
    monkeypatch.setitem(receipt.FIELDS, 4, {**receipt.FIELDS[3], "grade": True})
    assert later.sealed()["grade"] == "proven"
    assert later.sealed(receipt.version_of(stored, "W-t")) == stored


def graded_story():
    proof = Proof(
        grade="altered",
        summary="Altered: test_b was emptied.",
        passed=3,
        fixed=["test_a"],
        failures=[FailingTest(name="test_c", message="expected hunter2")],
        altered=[Alteration(name="test_b", how="emptied", edit="-assert hunter2")],
        problem="hunter2 is unreadable",
    )
    event = verified(0)
    event = event.but(verification=event.verification.but(proof=proof))
    return Story(started(), completed(), event, deliver="patch", prove=True)


def test_a_receipt_leads_with_the_proof_and_holds_no_message_or_edit():
    story = graded_story()
    spec = story.spec.but(origin=story.spec.origin.but(hidden_tree="hidden"))
    sealed = outcome.receipt(spec, story.state).sealed()
    shuffled = json.loads(json.dumps(sealed, sort_keys=True))
    for document in (sealed, receipt.in_order(shuffled)):
        assert json.dumps(document).startswith('{"proof": {"grade": "altered", "summary": "Alt')
    assert receipt.in_order(shuffled) == sealed
    assert (sealed["prove"], sealed["hidden_tree"]) == (True, "hidden")
    assert sealed["proof"]["failures"] == ["test_c"]
    assert sealed["proof"]["altered"] == [{"name": "test_b", "how": "emptied", "allowed": False}]
    assert "hunter2" not in json.dumps(sealed)


def test_the_same_record_always_gives_the_same_receipt():
    """If this fails, receipts that users hold stop verifying. Add a version instead."""
    work = Work(tree="changed", patch="artifact://W-t/p", changed=["a.py"])
    spec, graded = graded_story().spec, graded_story().state.last.verification

    def sealed(verification, version):
        attempt = Attempt(attempt_id="a", number=1, executor="codex", start_tree="base")
        state = State(
            status="COMPLETED",
            attempts=[attempt.but(work=work, verification=verification)],
            ending=Ending(status="COMPLETED", reason="Done."),
            delivered=Delivered(mode="patch"),
        )
        return outcome.receipt(spec, state).sealed(version)["sha256"][:16]

    assert [sealed(graded, 1), sealed(graded, 2), sealed(None, 2)] == [
        "006376f7454576fe",
        "2d227a321e5baa27",
        "7cbf505b8008e3fe",
    ]


def test_a_conversation_has_no_older_format_than_the_runs_in_its_queue():
    """Their copies there carry no format, so the conversation's `upgraded` must convert them."""
    assert ConversationState.format_version >= Progress.format_version
