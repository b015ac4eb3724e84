import json

import pytest

from relay.base import documents
from relay.base.errors import InvalidInput, Refused
from relay.contracts.authorization import Flag
from relay.contracts.config import Config, load_config
from relay.contracts.spec import Objective, Options, resolve
from relay.contracts.task import Contract, Task
from tests.support.things import REPOSITORY, contract, write

CORPUS = [
    json.loads(line)
    for line in (REPOSITORY / "tests/data/contracts-vnext.jsonl").read_text().splitlines()
]


def problems(model, data):
    try:
        documents.validate(model, documents.parse_json(data, "task.json"), "task.json")
    except InvalidInput as error:
        return str(error)
    return None


def policy(config=None, task=None, **options):
    task = Task.model_validate(task) if task else Objective(id="t", objective="Fix it.")
    return resolve(Config.model_validate(config or {}), Options(**options), task, "task.json")


@pytest.mark.parametrize("case", CORPUS, ids=lambda case: case["name"])
def test_the_verdict_is_that_of_the_original_validator(case):
    assert (problems(Contract, json.dumps(case["document"]).encode()) is None) == case["valid"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_contract_saved_on_windows_reads_like_a_clean_one(encoding):
    document = contract(objective="Réparer 中文")
    saved = (
        json.dumps(document, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    )
    assert documents.parse_json(saved, "task.json") == document


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"allowed_changes": "src/**"}, "allowed_changes must be a list"),
        ({"allowed_changes": ["value.txt", "../x"]}, "allowed_changes[1] '../x' has an empty"),
        ({"allowed_changes": ["/etc"]}, "relative to the workspace"),
        ({"objective": " "}, "objective is blank"),
        ({"objective": "a\0b"}, "objective holds a NUL"),
        ({"objective": "a\ud800"}, "objective is not valid Unicode"),
        ({"validation": "pytest"}, "validation must be a list"),
        ({"validation": ["x" * 70_000]}, "validation[0] is over 64 KiB"),
        ({"authorization": {"shell": "true"}}, "authorization.shell must be true or false"),
        ({"budget": {"attempts": 0}}, "budget.attempts must be greater"),
        ({"metadata": {"command": 7}}, "metadata.command must be text"),
        ({"delegated_scope": {"return": []}}, "delegated_scope.return is empty"),
    ],
)
def test_a_malformed_contract_names_the_file_and_the_field(changes, message):
    found = problems(Task, json.dumps(contract(**changes)).encode())
    assert found.startswith("task.json:")
    assert message in found


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b'{"id": "a",}', "line 1"),
        (b"[]", "the document must be an object"),
        (b'{"id": "a", "id": "b"}', "'id' appears 2 times"),
        (b'{"id": "\xe9t\xe9"}', "is not UTF-8"),
        (b"[" * 200_000, "is not valid JSON"),
    ],
    ids=["empty", "comma", "list", "repeated key", "latin-1", "deep"],
)
def test_a_file_that_is_no_contract_says_why(data, message):
    assert message in problems(Contract, data)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(50 * 1024**3)
    with pytest.raises(InvalidInput, match="is over 1 MiB"):
        documents.read(tmp_path / "huge.json")


def test_a_config_saved_on_windows_reads_like_a_clean_one(tmp_path):
    text = 'checks = ["""a\nb"""]\nshare = [".\\\\.venv\\\\"]\n[budget]\nattempts = 2\n'
    write(tmp_path, {"relay.toml": text.replace("\n", "\r\n").encode("utf-8-sig")})
    assert load_config(tmp_path) == Config(checks=["a\nb"], share=[".venv"], budget={"attempts": 2})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('check = ["x"]', "check is not a known key"),
        ('checks = "pytest"', "checks must be a list"),
        ("[authorization]\nnetwrok = true", "authorization.netwrok must be 'shell', 'network'"),
        ('[authorization]\nshell = true\nchecks = ["x"]', "authorization.checks"),
        ('mounts = ["tools"]', "an absolute path, or begin with ~/"),
        ('hosts = ["https://example.com"]', "no https://"),
        ('[secrets]\nchecks = ["RELAY_DATABASE_URL"]', "not Relay's own"),
        ("checks = [pytest]", "line 1"),
    ],
)
def test_a_malformed_config_names_the_file_and_the_key(tmp_path, text, message):
    with pytest.raises(InvalidInput) as caught:
        load_config(write(tmp_path, {"relay.toml": text}))
    assert "relay.toml:" in str(caught.value)
    assert message in str(caught.value)


def test_an_objective_has_shell_alone_and_may_change_anything_but_the_config():
    resolved = policy({"authorization": {"network": True}})
    assert resolved.flags == {Flag.SHELL}
    assert resolved.boundary.objection("src/any.py") is None
    assert resolved.boundary.objection("relay.toml") == "forbidden"
    assert policy(allow=["relay.toml"]).boundary.objection("relay.toml") is None


def test_each_layer_can_only_narrow():
    task = contract(
        budget={"attempts": 9, "tokens": 50}, delegated_scope={"allowed_changes": ["src/**"]}
    )
    config = {
        "allowed_changes": ["src/a", "src/b"],
        "forbidden_changes": ["**/*.key"],
        "budget": {"attempts": 4},
    }
    resolved = policy(
        config, task, allow=["src/a", "src/c", "docs"], budget={"attempts": 6, "tokens": 70}
    )
    paths = ["src/a/x.py", "src/a/x.key", "src/b/x.py", "src/c/x.py", "docs/x.md"]
    assert [path for path in paths if not resolved.boundary.objection(path)] == ["src/a/x.py"]
    assert (resolved.max_attempts, resolved.max_tokens) == (4, 50)


def test_invariant_3_neither_a_contract_nor_a_capability_turns_a_flag_on():
    everything = dict.fromkeys((flag.value for flag in Flag), True)
    assert policy(task=contract(authorization=everything)).flags == {Flag.SHELL}
    assert policy(needs=["network"]).flags == {Flag.SHELL}
    permitted = policy({"authorization": {"network": True}}, contract(authorization=everything))
    assert permitted.flags == {Flag.SHELL, Flag.NETWORK}
    assert Flag.PUBLISH in policy(grant=["publish"]).flags


@pytest.mark.parametrize("options", [{"grant": ["publish"]}, {"needs": ["publish"]}])
def test_invariant_3_not_even_a_person_turns_on_what_the_workspace_forbids(options):
    with pytest.raises(Refused, match=r"authorization\.publish = false"):
        policy({"authorization": {"publish": False}}, **options)


def test_the_delegated_capabilities_must_be_the_gap():
    with pytest.raises(InvalidInput, match=r"write \['local.shell', 'local.test'\]"):
        policy(task=contract(required_capabilities=["reasoning", "local.shell", "local.test"]))


def test_the_workspaces_checks_stand_in_for_a_task_that_has_none():
    assert policy({"checks": ["a"]}).checks == ("a",)
    assert policy({"checks": ["a"]}, check=["b"]).checks == ("b",)
    assert policy({"checks": ["a"]}, contract(validation=["c"]), check=["b"]).checks == ("c", "b")


def test_more_criteria_than_a_packet_can_hold_are_refused():
    with pytest.raises(InvalidInput, match="cut to 6,144"):
        policy(accept=["x" * 7000])


def test_a_task_that_may_change_everything_may_delegate_a_folder():
    wide = contract(allowed_changes=["**"], delegated_scope={"allowed_changes": ["src/**"]})
    assert Task.model_validate(wide).delegated_scope.allowed_changes == ("src/**",)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_relay_toml_may_be_saved_by_powershell(tmp_path, encoding):
    write(tmp_path, {"relay.toml": 'checks = ["echo é"]\r\n'.encode(encoding)})
    assert load_config(tmp_path).checks == ("echo é",)
