"""`relay verify FILE --key`, as a stranger runs it: in a clone, with no database and no home."""

import base64
import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from relay.base.errors import RelayError
from relay.base.settings import Settings
from relay.cli.main import relay
from relay.contracts import attestation
from relay.contracts.proof import Grade, Proof
from relay.contracts.receipt import ProofEntry
from relay.workflows import outcome, signing
from tests.support.keys import new_key, pae
from tests.support.story import Story, completed, decided, started, verified
from tests.support.things import commit, contents, git, repository, write

BEFORE = {"value.txt": "old\n", "more.txt": "old\n", "notes.txt": "notes\n"}
CHANGE = {"value.txt": "new\n", "more.txt": "new\n"}
PROVEN = Proof(grade="proven", summary="Proven: test_value fails without this change.")


class Stranger:
    """Has a clone with the work's base, a public key, and a receipt for a tree made elsewhere."""

    def __init__(self, folder):
        self.folder, self.clone = folder, repository(folder / "clone", BEFORE)
        self.key, self.file = folder / "relay.pub", folder / "out.json"
        self.key.write_text(new_key(folder / "key.pem"))
        self.give()

    def give(self, untracked=None, **facts):
        """Save a workflow's JSON. `untracked` files lay in the signer's workspace."""
        shutil.rmtree(source := self.folder / "source", ignore_errors=True)
        repository(source, BEFORE | (untracked or {}))
        commit(source, CHANGE)
        base, tree = git(source, "rev-parse", "HEAD^^{tree}", "HEAD^{tree}").split()
        story = Story(started(), completed(), verified(0), decided("COMPLETE"), deliver="patch")
        trees = {"base_tree": base, "verified_tree": tree, "delivered_tree": tree}
        known = {"proof": ProofEntry.of(PROVEN), "state": "COMPLETED", "changed_files": (*CHANGE,)}
        receipt = outcome.receipt(story.spec, story.state).but(**trees | known | facts).sealed()
        settings = Settings.load({"RELAY_SIGNING_KEY_FILE": str(self.folder / "key.pem")})
        self.receipt, self.envelope = receipt, signing.sign(receipt, settings)
        self.save({"receipt": self.receipt, "envelope": self.envelope})

    def save(self, document):
        self.file.write_text(json.dumps(document))

    def sign(self, statement, kind=attestation.PAYLOAD_TYPE):
        """Save what another DSSE signer might make with the same key: URL-safe, with no key id."""
        payload = json.dumps(statement).encode()
        key = load_pem_private_key((self.folder / "key.pem").read_bytes(), None)
        payload, sig = (
            base64.urlsafe_b64encode(data).decode()
            for data in (payload, key.sign(pae(kind, payload)))
        )
        self.save({"payload": payload, "payloadType": kind, "signatures": [{"sig": sig}]})

    def verify(self, *args, code=0, key=True):
        args = ("verify", self.file, *(("--key", self.key) if key else ()), *args)
        home = self.folder / "home"
        result = CliRunner().invoke(relay, list(map(str, args)), env={"RELAY_HOME": str(home)})
        assert isinstance(result.exception, SystemExit | RelayError | None), result.exception
        assert result.exit_code == code, result.output or result.exception
        assert not home.exists()
        return result.output or str(result.exception)


@pytest.fixture
def stranger(tmp_path, monkeypatch):
    made = Stranger(tmp_path)
    monkeypatch.chdir(made.clone)
    return made


def test_an_applied_change_holds_before_and_after_it_is_committed(stranger):
    write(stranger.clone, CHANGE)
    before = contents(stranger.clone / ".git")
    assert "no commit is vouched for" in stranger.verify()
    assert "does not have the signed tree" in stranger.verify("--commit", "HEAD", code=1)
    assert contents(stranger.clone / ".git") == before
    head = commit(stranger.clone, {})
    for document in (
        stranger.envelope,
        {"receipt": stranger.receipt, "envelope": stranger.envelope},
    ):
        stranger.save(document)
        said = stranger.verify("--require", "proven")
        assert said.startswith(PROVEN.summary)
        assert f"commit {head[:12]} has the signed tree" in said
    assert json.loads(stranger.verify("--json"))["receipt"] == stranger.receipt


def test_a_folder_without_git_is_compared_by_its_files(stranger):
    shutil.rmtree(stranger.clone / ".git")
    assert "this folder does not have" in stranger.verify(code=1)
    write(stranger.clone, CHANGE)
    stranger.verify()
    assert "no commit HEAD here" in stranger.verify("--commit", "HEAD", code=1)


def test_a_later_commit_fails_and_the_right_one_is_named(stranger):
    right = commit(stranger.clone, CHANGE)
    commit(stranger.clone, {"notes.txt": "later\n"})
    said = stranger.verify(code=1)
    assert "These differ: notes.txt. " in said
    assert f"--commit {right[:12]}" in said
    stranger.verify("--commit", right[:12])
    assert "no commit nowhere here" in stranger.verify("--commit", "nowhere", code=1)


def test_a_replaced_commit_is_read_as_it_really_is(stranger):
    right = commit(stranger.clone, CHANGE)
    git(stranger.clone, "replace", commit(stranger.clone, {"notes.txt": "later\n"}), right)
    stranger.verify("--commit", "HEAD", code=1)


def test_a_delivered_commit_may_be_rebased_while_its_tree_stays(stranger):
    stranger.give(commit="ab" * 20)
    commit(stranger.clone, CHANGE)
    assert "delivered as commit abababababab" in stranger.verify()


@pytest.mark.parametrize(
    ("files", "differing", "words"),
    [
        (CHANGE | {"extra.txt": ""}, ["extra.txt"], "These differ: extra.txt.\n"),
        ({"value.txt": "new\n"}, ["more.txt"], "These differ: more.txt.\n"),
        (CHANGE | {"value.txt": "other\n"}, [], "one of these differs: value.txt, more.txt."),
    ],
)
def test_files_that_differ_are_named_from_the_base_alone(stranger, files, differing, words):
    commit(stranger.clone, files)
    assert words in stranger.verify(code=1)
    assert json.loads(stranger.verify("--json", code=1))["differing_files"] == differing


def test_a_base_that_was_never_committed_is_explained(stranger):
    stranger.give(untracked={"scratch.txt": "mine\n"})
    commit(stranger.clone, CHANGE)
    assert "it held uncommitted files" in stranger.verify(code=1)


def test_a_workspace_that_is_a_subfolder_is_checked_from_there(stranger, tmp_path, monkeypatch):
    top = repository(tmp_path / "top", {"README": "Top.\n"})
    write(top / "sub folder", BEFORE | CHANGE)
    commit(top, {})
    monkeypatch.chdir(top)
    assert "Its folder sub folder does" in stranger.verify(code=1)
    monkeypatch.chdir(top / "sub folder")
    stranger.verify("--commit", "HEAD")


def test_the_receipt_and_the_key_may_have_been_saved_in_the_workspace(stranger):
    stranger.give(untracked={"out.json": "", "relay.pub": stranger.key.read_text()})
    commit(stranger.clone, CHANGE)
    assert "apart from relay.pub, out.json" in stranger.verify("--commit", "HEAD")
    stranger.give()
    stranger.file = stranger.file.rename(stranger.clone / "out.json")
    commit(stranger.clone, {})
    assert "apart from out.json" in stranger.verify("--commit", "HEAD")


def test_a_receipt_kept_elsewhere_excuses_no_file_of_its_name(stranger):
    commit(stranger.clone, CHANGE | {"out.json": "{}"})
    assert "These differ: out.json" in stranger.verify(code=1)


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"state": "FAILED", "delivered_tree": None}, "it ended FAILED"),
        ({"verified_tree": "0" * 40}, "did not run on the tree that was delivered"),
        (
            {"proof": ProofEntry.of(PROVEN.but(grade=Grade.UNPROVEN))},
            "unproven, but proven is required",
        ),
        ({"proof": ProofEntry.of(PROVEN.but(grade=None))}, "none, but proven is required"),
    ],
)
def test_a_true_signature_is_not_enough(stranger, facts, words):
    stranger.give(**facts)
    commit(stranger.clone, CHANGE)
    said = stranger.verify("--require", "proven", code=1)
    assert words in said
    assert said.count("  FAIL  ") == 1


def test_a_changed_payload_or_readable_copy_fails(stranger):
    commit(stranger.clone, CHANGE)
    forged = stranger.receipt | {"tokens": 1}
    stranger.save({"receipt": forged, "envelope": stranger.envelope})
    assert "not the one that was signed" in stranger.verify(code=1)
    payload = base64.b64encode(attestation.payload(forged)).decode()
    for change in ({"payload": payload}, {"payloadType": "text/plain"}):
        stranger.save(stranger.envelope | change)
        said = stranger.verify(code=1)
        assert "changed after it was signed" in said
        assert "Proven" not in said


def test_only_the_given_keys_count(stranger, tmp_path):
    commit(stranger.clone, CHANGE)
    right, other = stranger.key.read_text(), new_key(tmp_path / "other.pem")
    stranger.save(stranger.envelope | {"public_key": right})
    assert "no key to check" in stranger.verify(key=False, code=1)
    stranger.save({"receipt": stranger.receipt, "envelope": stranger.envelope, "public_key": right})
    assert "no key to check" in stranger.verify(key=False, code=1)
    stranger.key.write_text(other)
    assert f"no key in {stranger.key} signed it" in stranger.verify(code=1)
    stranger.key.write_text(f"runner:\n{other}\nlaptop:\n{right}".replace("\n", "\r\n"), "utf-16")
    stranger.verify()


def test_an_unsigned_or_damaged_file_fails(stranger):
    commit(stranger.clone, CHANGE)
    receipt, envelope = stranger.receipt, stranger.envelope
    for document, words in [
        (receipt, "is not signed"),
        ({"receipt": receipt, "envelope": None}, "is not signed"),
        (envelope | {"signatures": []}, "is not signed"),
        (envelope | {"signatures": [{"sig": "AAAA"}]}, "signed it"),
        (envelope | {"payload": "*"}, "payload"),
        ({"receipt": receipt, "envelope": [1]}, "must be an object"),
        ([], "holds no receipt"),
    ]:
        stranger.save(document)
        assert words in stranger.verify(code=1)


def test_a_file_that_is_not_a_public_key_is_refused(stranger, tmp_path):
    right = stranger.key.read_text()
    for text, words in [
        ("", "holds no PEM public key"),
        ((tmp_path / "key.pem").read_text(), "holds a private key"),
        (right.replace("MCow", ""), "damaged public key"),
        (new_key(tmp_path / "ec.pem", ec.generate_private_key(ec.SECP256R1())), "not Ed25519"),
    ]:
        stranger.key.write_text(text)
        assert words in stranger.verify(code=1)


def test_what_else_the_key_signs_does_not_pass(stranger):
    commit(stranger.clone, CHANGE)
    statement = attestation.statement(stranger.receipt)
    stranger.sign(statement | {"note": "???>>>" * 3})
    stranger.verify()
    stranger.sign(statement, "application/json")
    assert "not a Relay receipt" in stranger.verify(code=1)
    for change, words in [
        ({"predicateType": "https://slsa.dev/provenance/v1"}, "not a Relay receipt"),
        ({"subject": []}, "FAIL  statement"),
        ({"_type": "https://in-toto.io/Statement/v0.1"}, "FAIL  statement"),
        ({"predicate": stranger.receipt | {"tokens": 1}}, "FAIL  seal"),
        ({"predicate": stranger.receipt | {"version": 99}}, "only a newer Relay"),
    ]:
        stranger.sign(statement | change)
        assert words in stranger.verify(code=1)


def test_other_commands_do_not_load_the_signing_libraries():
    code = "import sys, relay.cli.run, relay.cli.results, relay.cli.receipts; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "relay.workflows.subject" in loaded
    assert not {"securesystemslib", "cryptography.hazmat"} & {*loaded}
