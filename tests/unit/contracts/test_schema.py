"""The schemas of models' answers, against the rules of OpenAI's and Anthropic's strict modes."""

import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from relay.contracts.schema import strict_schema
from relay.contracts.values import Value
from relay.executors.claim import claim_schema
from relay.reviews.prompt import review_schema
from relay.workflows.deciders.model import decision_schema
from relay.workflows.intake import planning

AGENTS = ("codex", "claude")
# Both vendors support these. `description` is left out because it would hold a docstring.
KEYWORDS = {"type", "enum", "anyOf", "items", "properties", "required", "additionalProperties"}


def parts(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for part in [*inner, *filter(None, [schema.get("items")])]:
        yield from parts(part)


@pytest.mark.parametrize(
    ("build", "object_count"),
    [
        (claim_schema, 1),
        (lambda: decision_schema(AGENTS), 3),
        (review_schema, 3),
        (lambda: strict_schema(planning.Answer), 2),
    ],
    ids=["claim", "decision", "review", "plan"],
)
def test_a_schema_meets_the_rules_of_strict_mode(build, object_count):
    schema = build()
    Draft202012Validator.check_schema(schema)
    objects = [part for part in parts(schema) if part.get("type") == "object"]
    assert (objects[0], len(objects)) == (schema, object_count)
    for part in objects:
        assert part["required"] == list(part["properties"])
        assert part["additionalProperties"] is False
    for part in parts(schema):
        assert set(part) <= KEYWORDS
        assert "type" in part or list(part) == ["anyOf"]


def test_a_decider_writes_its_reasons_before_its_decision():
    assert list(decision_schema(AGENTS)["properties"])[:3] == ["rulings", "reason", "decision"]


def test_choices_limit_a_field_and_leave_null_allowed():
    assert claim_schema()["properties"]["status"]["enum"] == ["PASS", "FAIL", "PARTIAL", "BLOCKED"]
    executor = Draft202012Validator(decision_schema(AGENTS)["properties"]["executor"])
    allowed = [name for name in ("codex", "claude", "other", None) if executor.is_valid(name)]
    assert allowed == ["codex", "claude", None]


def test_a_field_may_be_named_like_a_keyword():
    class Note(Value):
        title: str
        description: str = ""

    assert strict_schema(Note)["properties"] == {
        "title": {"type": "string"},
        "description": {"type": "string"},
    }


def test_a_mapping_with_free_keys_is_refused():
    class Counts(Value):
        by_name: dict[str, int]

    with pytest.raises(TypeError, match="Strict mode cannot express"):
        strict_schema(Counts)


def test_no_schema_is_built_at_import():
    script = """
import pydantic
del pydantic.BaseModel.model_json_schema
import relay.executors.claim, relay.reviews.prompt, relay.workflows.intake.planning
"""
    assert subprocess.run([sys.executable, "-c", script], env={}).returncode == 0
