"""Stored documents, as an older and a newer release read them."""

import pytest

from relay.base import documents
from relay.base.errors import InvalidInput, NewerFormat, UnreadableRecord
from relay.contracts import receipt
from relay.contracts.config import Config
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import Stored
from relay.reviews.machine import ConversationState, Progress
from relay.store import formats
from relay.workflows import machine, outcome
from relay.workflows.state import State
from tests.support.story import Story, completed, decided, started, verified


def test_a_stored_config_may_have_an_unknown_key_but_the_users_file_may_not():
    stored = formats.dump(Story().spec)
    stored["config"] |= {"prove": True, "budget": {"dollars": 5}}
    again = formats.dump(formats.load(WorkflowSpec, stored, "W-t"))["config"]
    assert (again["prove"], again["budget"]["dollars"]) == (True, 5)
    with pytest.raises(InvalidInput, match="prove is not a known key"):
        documents.validate(Config, {"prove": True}, "relay.toml")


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
            "review": {*receipt.ReviewEntry.model_fields},
        }
        return dict.fromkeys(model.model_fields, True) | nested

    assert receipt.FIELDS[receipt.VERSION] == names(receipt.Receipt)


def test_an_old_receipt_is_rebuilt_without_the_fields_of_a_later_version(monkeypatch):
    class Later(receipt.Receipt):
        grade: str = "proven"

    story = Story(started(), completed(), verified(0), decided("COMPLETE"), deliver="patch")
    first = outcome.receipt(story.spec, story.state)
    stored, later = first.sealed(), Later(**dict(first.but(version=2)))
    with pytest.raises(NewerFormat, match="version 2"):
        receipt.version_of({"version": 2}, "W-t")
    monkeypatch.setitem(receipt.FIELDS, 2, {**receipt.FIELDS[1], "grade": True})
    assert later.sealed()["grade"] == "proven"
    assert later.sealed(receipt.version_of(stored, "W-t")) == stored


def test_a_conversation_has_no_older_format_than_the_runs_in_its_queue():
    """Their copies there carry no format, so the conversation's `upgraded` must convert them."""
    assert ConversationState.format_version >= Progress.format_version
