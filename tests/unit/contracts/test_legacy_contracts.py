"""The contracts of agent-workflow 1.9, and what Relay derives from one."""

import json
from importlib import resources

import jsonschema
import pytest

from relay.base import documents
from relay.base.errors import InvalidInput
from relay.contracts.authorization import Flag
from relay.contracts.config import Config
from relay.contracts.legacy_task import LegacyTask, is_prose
from relay.contracts.spec import Options, resolve
from relay.contracts.task import Contract, Task
from relay.legacy.main import run
from tests.support.things import REPOSITORY, contract

CASES = [
    json.loads(line)
    for line in (REPOSITORY / "tests/data/contracts.jsonl").read_bytes().splitlines()
]
TASK = CASES[0]["document"]
TEMPLATES = resources.files("relay.legacy") / "templates"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_each_verdict_is_that_of_1_9(case, tmp_path, capsys):
    (file := tmp_path / "contract.json").write_text(json.dumps(case["document"]))
    assert run(["validate", case["kind"], str(file)]) == (0 if case["valid"] else 1)
    out, err = capsys.readouterr()
    if case["valid"]:
        assert out == f"VALID {case['kind'].upper()} CONTRACT: {file}\n"
        assert not err or "quirk-" in case["name"]
        schema = json.loads((TEMPLATES / f"{case['kind']}.schema.json").read_bytes())
        jsonschema.validate(case["document"], schema)
    else:
        assert {line.partition(" ")[0] for line in err.splitlines()} == {"INVALID:"}


def test_the_vnext_fields_are_additive():
    vnext = contract(
        delegated_scope={"allowed_changes": ["billing/**"], "forbidden_changes": ["migrations/**"]}
    )
    added = {
        key: vnext[key] for key in ("required_capabilities", "delegated_scope", "authorization")
    }
    for model in (LegacyTask, Contract, Task):
        assert documents.validate(model, TASK | added, "").id == TASK["id"]
    added["delegated_scope"]["allowed_changes"] = ["elsewhere/**"]
    with pytest.raises(InvalidInput, match="beyond the task's own"):
        documents.validate(LegacyTask, TASK | added, "")


@pytest.mark.parametrize(
    ("mode", "gap"),
    [("IMPLEMENT", 2), ("TEST_ONLY", 2), ("REVIEW_ONLY", 1)],
)
def test_a_task_gets_the_least_that_its_mode_needs(mode, gap):
    own = [TASK["result_contract"], "docs/agent-tasks/ACTIVE_TASK.json"]
    document = TASK | {"mode": mode, "validation": ["make test", "Read it through."]}
    if mode != "IMPLEMENT":
        document |= {"allowed_changes": own[:1], "completion_commit_contract": own}
    generous = Config(authorization=dict.fromkeys(Flag, True))
    policy = resolve(generous, Options(), documents.validate(Task, document, ""), "")
    assert (policy.gap, policy.flags) == (("local.shell", "local.test")[:gap], {Flag.SHELL})
    assert (policy.checks, policy.criteria[-1]) == (("make test",), "Read it through.")
    assert (policy.boundary.objection("billing/tax.py") is None) == (mode == "IMPLEMENT")
    assert all(map(policy.boundary.objection, own))


def test_prose_is_told_from_commands():
    prose = [
        "Run the unit tests",
        "make sure that it builds.",
        "运行全部测试",
        "Manual: open the page",
    ]
    commands = [
        "pytest -q",
        "ruff check .",
        "CI=1 npm test",
        "./check.sh",
        "Rscript t.R",
        "go test ./...",
    ]
    assert list(filter(is_prose, prose + commands)) == prose
