"""Every string that can reach a state machine is either prose, which is redacted, or a name."""

import typing

from pydantic import BaseModel

import relay.worker.features  # noqa: F401 (defines every event)
from relay.contracts.events import CONTROL, Event
from relay.contracts.values import FREE_TEXT
from relay.store.redaction import Redactor
from tests.support.story import completed

NAMES = """
artifact moved_from sha256 waived_by
access agreed_by allowed_changes answer attention_id by changed changed_file code commit decider
executor file id image_paths manifests mode model node_id notes operation_id output packet patch
path provider_conversation_id provider_run_id receipt_sha256 redacted required_capabilities
response_id run_id runner sandbox session_file start_tree transport tree unresolved url
version worker behind committed_tree kept_branch landed heard steer_id node_ids listed keys context
sha256 scope lineage at run_ids
"""


def strings(annotation, place):
    """The fields beneath `annotation` that hold a string which is not marked as free text."""
    if FREE_TEXT in getattr(annotation, "__metadata__", ()):
        return
    if annotation is str:
        yield place
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            if FREE_TEXT not in field.metadata and name not in getattr(annotation, "unlogged", ()):
                yield from strings(field.annotation, name)
    else:
        for argument in typing.get_args(annotation):
            yield from strings(argument, place)


def subclasses(model):
    return [model, *(each for sub in model.__subclasses__() for each in subclasses(sub))]


def test_a_new_string_field_must_be_declared_prose_or_listed_as_a_name():
    events = [e for e in subclasses(Event) if e.lane == CONTROL and e.__module__[:6] == "relay."]
    assert {name for event in events for name in strings(event, "")} == {*NAMES.split()}


def test_only_prose_is_redacted_and_every_string_is_made_storable():
    token = "ghp_" + "7Q" * 18
    event = completed(summary=f"Saw {token}.", changed=[token, "hunter2hunter2"]).but(model="m\0")
    seen = Redactor(["hunter2hunter2"]).prose(event)
    assert (seen.claim.summary, seen.model) == ("Saw [REDACTED].", "m\ufffd")
    assert seen.work == event.work


def test_a_view_hides_a_known_secret_in_a_file_name_and_a_packet_any_likely_one():
    token, redactor = "ghp_" + "7Q" * 18, Redactor(["hunter2hunter2"])
    document = {"changed_files": [token, "hunter2hunter2.txt"]}
    assert redactor.json(document) == {"changed_files": [token, "[REDACTED].txt"]}
    assert redactor.json(document, strict=True)["changed_files"][0] == "[REDACTED]"
