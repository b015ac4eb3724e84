"""When a receipt is signed, by which key, and that no sandbox shows that key."""

import base64
import json
import stat

import pytest
from cryptography.hazmat.primitives import serialization

from relay.base.errors import InvalidInput, Refused
from relay.contracts.spec import Options
from relay.workflows import events
from tests.support.keys import new_key, pae
from tests.support.things import commit, git, node, write


def name_key(bench, file):
    """As a command with RELAY_SIGNING_KEY_FILE tells the stack."""
    bench.settings.home.hand_over({"RELAY_SIGNING_KEY_FILE": str(file)})


def signed_statement(envelope, public_key):
    """Checks the envelope by the DSSE specification, with none of Relay's code."""
    payload, (signature,) = base64.b64decode(envelope["payload"]), envelope["signatures"]
    assert envelope["payloadType"] == "application/vnd.in-toto+json"
    key = serialization.load_pem_public_key(public_key.encode())
    key.verify(base64.b64decode(signature["sig"]), pae(envelope["payloadType"], payload))
    return json.loads(payload)


def test_an_ended_workflow_has_an_envelope_that_any_dsse_verifier_accepts(
    bench, tmp_path, monkeypatch
):
    view = bench.run("echo new > value.txt", deliver="branch", grant=["git_commit"])
    branch, public_key = view["workflow"]["branch"], bench.relay("key")
    digest = {
        "gitTree": git(bench.project, "rev-parse", f"{branch}^{{tree}}"),
        "gitCommit": git(bench.project, "rev-parse", branch),
    }
    assert signed_statement(view["envelope"], public_key) == {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": "delivered", "digest": digest}],
        "predicateType": "urn:gpt-relay:receipt",
        "predicate": view["receipt"],
    }
    assert next(iter(view["receipt"])) == "proof"
    assert stat.S_IMODE(bench.settings.home.signing_key_file.stat().st_mode) == 0o600
    assert bench.json("receipt", bench.run_id) == bench.client.wait(bench.run_id).envelope
    assert bench.json("verify", bench.run_id)["ok"]
    write(tmp_path, {"relay.pub": public_key, "out.json": json.dumps(view)})
    assert bench.json("verify", tmp_path / "out.json")["ok"]
    monkeypatch.chdir(bench.project)
    for target in (bench.run_id, tmp_path / "out.json"):
        assert bench.json("verify", target, "--key", tmp_path / "relay.pub", "--commit", branch)[
            "ok"
        ]


def test_a_record_that_is_edited_after_the_end_is_never_signed(bench, tmp_path, monkeypatch):
    envelope = bench.run("echo new > value.txt")["envelope"]
    write(tmp_path, {"relay.pub": bench.relay("key")})
    bench.sql("""UPDATE workflows SET receipt = receipt || '{"tokens": 7}'""")
    bench.sql("""UPDATE workflows SET state = state || '{"tokens": 7}'""")
    bench.engine.apply(bench.run_id, events.DeliveryStarted(), "test", "late")
    assert bench.client.envelope(bench.run_id) == envelope
    monkeypatch.chdir(bench.project)
    said = bench.relay("verify", bench.run_id, "--key", tmp_path / "relay.pub", ok=False)
    assert "not the one that was signed" in said
    bench.sql("UPDATE workflows SET receipt = receipt - 'envelope'")
    assert "is not signed" in bench.relay("receipt", bench.run_id, ok=False)


def test_a_cancelled_workflow_is_signed_by_the_named_key(bench, tmp_path):
    public_key = new_key(tmp_path / "team.pem")
    name_key(bench, tmp_path / "team.pem")
    run_id = bench.submit()
    assert bench.view()["envelope"] is None
    assert "when it ends" in bench.relay("receipt", run_id, ok=False)
    bench.client.cancel(run_id)
    statement = signed_statement(bench.view()["envelope"], public_key)
    assert (statement["subject"][0]["name"], statement["predicate"]["state"]) == (
        "base",
        "CANCELLED",
    )
    assert bench.relay("key") == public_key
    assert not bench.settings.home.signing_key_file.exists()


def test_a_graph_and_its_nodes_are_all_signed(bench, tmp_path):
    graph = {"id": "G", "objective": "Do it.", "nodes": [node("a", "echo a > a.txt")]}
    bench.submit(write(tmp_path, {"graph.json": json.dumps(graph)}) / "graph.json")
    view, public_key = bench.work(), bench.relay("key")
    (entry,) = signed_statement(view["envelope"], public_key)["predicate"]["nodes"]
    own = signed_statement(bench.client.envelope(entry["run_id"]), public_key)
    assert own["predicate"]["sha256"] == entry["receipt_sha256"]


def test_a_key_that_goes_missing_leaves_the_receipt_unsigned_and_says_why(bench, tmp_path):
    name_key(bench, tmp_path / "gone.pem")
    view = bench.run("echo new > value.txt")
    assert (view["workflow"]["state"], view["envelope"]) == ("COMPLETED", None)
    assert "gone.pem: cannot be read" in bench.relay("receipt", bench.run_id, ok=False)
    assert bench.json("verify", bench.run_id)["ok"]


def test_a_bad_key_is_refused_before_the_task_starts(bench, tmp_path):
    file = write(tmp_path, {"bad.pem": "not a key"}) / "bad.pem"
    bench.client.settings = bench.settings.model_copy(update={"signing_key_file": file})
    with pytest.raises(InvalidInput, match="is not an Ed25519 private key"):
        bench.submit()
    assert bench.workflows() == {}


def test_neither_a_command_nor_a_check_can_read_the_key_in_a_mounted_home(bench, tmp_path):
    bench.relay("key")
    home = bench.settings.home
    write(home.path, {"beside.txt": "beside\n"})
    commit(bench.project, {"relay.toml": f'mounts = ["{home.path}"]'})
    look = f"cat {home.path}/beside.txt {home.signing_key_file}"
    view = bench.run(executor="command", command=f"{look} > value.txt; :", check=[f"{look}; :"])
    assert (bench.project / "value.txt").read_text() == "beside\n"
    (check,) = view["result"]["tests"]
    assert "beside\ncat: " in check["evidence"]
    assert "No such file" in check["evidence"]


def test_without_a_sandbox_the_key_is_readable_and_the_receipt_says_so(bench):
    bench.relay("key")
    view = bench.run(check=[f"test -r {bench.settings.home.signing_key_file}"], sandbox=False)
    assert view["result"]["tests"][0]["status"] == "PASS"
    assert (view["receipt"]["sandbox"], view["receipt"]["checks_sandbox"]) == ("none", "none")


@pytest.mark.parametrize("how", ["mounted", "linked", "own", "shared"])
@pytest.mark.parametrize("stage", ["attempt", "verify"])
def test_a_sandbox_that_would_show_the_key_does_not_start(bench, tmp_path, how, stage):
    bench.relay("key")
    (keys := tmp_path / "keys").mkdir()
    (tmp_path / "link").symlink_to(bench.settings.home.path)
    own = bench.settings.home.signing_key_file
    mount = {"mounted": keys, "linked": tmp_path / "link", "own": own.parent}.get(how)
    if how == "shared":
        (bench.project / ".venv").symlink_to(keys)
        write(bench.project, {".git/info/exclude": ".venv"})
    else:
        commit(bench.project, {"relay.toml": f'mounts = ["{mount}"]'})
    new_key(keys / "team.pem")
    name_key(bench, keys / "team.pem")
    command = "echo new > value.txt" if stage == "attempt" else None
    view = bench.run(executor="command", command=command)
    assert "could read the signing key" in view["result"]["summary"]
    assert [test["status"] for test in view["result"]["tests"]] == ["NOT RUN"]
    assert (bench.project / "value.txt").read_text() == "old\n"


def test_a_key_in_the_workspace_is_refused_before_the_snapshot(bench):
    new_key(bench.project / "signer")
    name_key(bench, bench.project / "signer")
    with pytest.raises(Refused, match=r"signing key .* is in the workspace"):
        bench.submit()


def test_the_options_of_a_proof_reach_the_workflow_and_its_receipt(bench):
    write(bench.project, {"test_hidden.py": "assert True\n"})
    options = Options(
        hidden=["test_hidden.py"], check=["true"], prove=True, allow_known_failures=True, race=2
    )
    bench.announce()
    bench.client.cancel(run_id := bench.client.delegate("Fix it.", bench.project, options))
    ended = bench.client.wait(run_id)
    assert [ended.receipt[name] for name in ("prove", "allow_known_failures", "race")] == [
        True,
        True,
        2,
    ]
    assert len(ended.receipt["hidden_tree"]) == 40
    assert (ended.proof, ended.proof.grade) == (ended.result.proof, None)
