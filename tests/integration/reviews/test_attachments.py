"""What a review may send: named files, and diffs."""

import hashlib
import os

import pytest

from relay.base import limits
from relay.base.errors import LimitExceeded, Refused
from relay.contracts.spec import Options
from relay.reviews.diffs import DIFF_NAME
from relay.reviews.intake import Ask, pack
from tests.support.things import git, repository, write

TOKEN = "ghp_" + "aB3dE6gH9j" * 4


def packed(root, *files, confines=None, **more):
    return pack(Ask(text="Is it right?", files=files, workspace_root=root, **more), confines)


def sent(parcel):
    return {attachment.name: attachment.data for attachment in parcel.bundle.attachments}


def test_the_manifest_hash_is_gpt_controls(project):
    manifest = packed(project, "value.txt", str(project / "notes.txt")).manifest
    value, notes = (hashlib.sha256(data).hexdigest() for data in (b"old\n", b"notes\n"))
    spelled = f"value.txt\x004\x00{value}\nnotes.txt\x006\x00{notes}\n"
    assert manifest.sha256 == hashlib.sha256(spelled.encode()).hexdigest()
    assert manifest.document()["files"][0] == {
        "path": f"{project}/value.txt",
        "relativePath": "value.txt",
        "size": 4,
        "sha256": value,
    }
    assert packed(project).manifest.sha256 == hashlib.sha256(b"").hexdigest()


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("gone", "No such file"),
        ("folder", "is a directory"),
        ("pipe", "device, pipe or socket"),
        ("/dev/null", "device, pipe or socket"),
        ("escape", "outside the workspace"),
        ("../outside.txt", "outside the workspace"),
        ("image.png", "is binary"),
        ("latin.txt", "is not UTF-8"),
        ("innocent", "named like a file of credentials"),
        ("config.py", "looks like a key"),
        ("deploy.txt", "looks like a key"),
    ],
)
def test_what_cannot_be_sent_is_refused_with_its_cause(project, tmp_path, file, words):
    key = "-----BEGIN OPENSSH PRIVATE KEY-----\r\n" + "b3BlbnNzaC1rZXkt" * 4
    files = {
        "folder/a": "",
        "image.png": b"\x89PNG\0",
        "latin.txt": b"\xe9",
        ".env": "",
        "config.py": TOKEN,
        "deploy.txt": key,
    }
    write(project, {**files, "../outside.txt": ""})
    os.mkfifo(project / "pipe")
    (project / "escape").symlink_to(tmp_path / "outside.txt")
    (project / "innocent").symlink_to(".env")
    with pytest.raises(Refused, match=words):
        packed(project, file)


@pytest.mark.parametrize(
    "name",
    [
        ".env.local",
        ".claude/.credentials.json",
        ".netrc",
        ".npmrc",
        "id_ecdsa",
        "a/Server.KEY",
        ".aws/config",
        ".config/gcloud/a.db",
        "Default/Login Data",
        "Cookies",
        "credentials/a",
        ".env/production",
    ],
)
def test_sensitive_names_need_their_own_flag(project, name):
    write(project, {name: "x"})
    with pytest.raises(Refused, match="--allow-sensitive-files"):
        packed(project, name, allow_outside_workspace=True)
    assert sent(packed(project, name, allow_sensitive_files=True)) == {name: b"x"}


def test_ordinary_files_are_not_taken_for_secrets(tmp_path):
    files = {
        "cookies.py": 'password = "placeholder"\nHEADER = "-----BEGIN PRIVATE KEY-----"\n',
        ".env.example": "",
    }
    assert len(sent(packed(write(tmp_path / "cookies/credentials/app", files), *files))) == 2


def test_an_outside_file_needs_its_own_flag_and_no_flag_leads_out_of_a_servers_roots(
    project, tmp_path
):
    outside = str(write(tmp_path, {"outside.txt": "x"}) / "outside.txt")
    with pytest.raises(Refused, match="--allow-outside-workspace"):
        packed(project, outside, allow_sensitive_files=True)
    assert sent(packed(project, outside, allow_outside_workspace=True)) == {outside: b"x"}
    for root in (project, tmp_path):
        with pytest.raises(Refused, match="outside this server's roots"):
            packed(root, outside, allow_outside_workspace=True, confines=[project])


def test_the_caps(project):
    write(project, {"full": b"x" * 5_242_880})
    assert packed(project, "full").manifest.total_bytes == 5_242_880
    with pytest.raises(LimitExceeded, match="over 5 MiB"):
        packed(project, "full", "value.txt")
    assert len(packed(project, *["value.txt"] * 20).manifest.files) == 20
    with pytest.raises(LimitExceeded, match="limit of 20"):
        packed(project, *["value.txt"] * 21)


def test_field_case_11_awkward_names_are_in_the_manifest_and_the_diff(project):
    names = ["été/pay.py", 'a "quoted" name.py', "*.txt"]
    write(project, dict.fromkeys(names, "before\n"))
    git(project, "add", "-A")
    git(project, "commit", "-m", "Add")
    write(project, {name: f"after {number}\n" for number, name in enumerate(names)})
    files = sent(packed(project, diff="HEAD"))
    assert files.keys() == {DIFF_NAME, *names}
    assert [files[DIFF_NAME].count(b"+after %d" % number) for number in range(3)] == [1, 1, 1]


def test_a_diff_is_the_branchs_own_work_with_what_is_uncommitted(project):
    git(project, "switch", "-c", "feature")
    git(project, "rm", "notes.txt")
    git(project, "commit", "-m", "Mine")
    git(project, "switch", "main")
    git(write(project, {"theirs.txt": ""}), "add", "-A")
    git(project, "commit", "-m", "Theirs")
    git(project, "switch", "feature")
    git(project, "config", "diff.external", "false")
    parcel = packed(write(project, {"new.py": "fresh\n"}), diff="main")
    assert (sent(parcel).keys(), parcel.bundle.omissions) == ({DIFF_NAME, "new.py"}, ())
    assert b"-notes\n" in sent(parcel)[DIFF_NAME]
    assert b"+fresh\n" in sent(parcel)[DIFF_NAME]


def test_staged_sends_the_index_and_not_the_working_tree(project):
    git(write(project, {"value.txt": "staged\n"}), "add", "-A")
    files = sent(packed(write(project, {"value.txt": "later\n", "new.txt": "later"}), staged=True))
    assert files["value.txt"] == b"staged\n"
    assert not any(b"later" in data for data in files.values())


def test_what_a_diff_leaves_out_is_listed(project, monkeypatch):
    git(write(project, {"old.py": TOKEN}), "add", "-A")
    git(project, "commit", "-m", "Leak")
    files = {
        "old.py": "",
        "a.png": b"\0",
        "big.txt": "line\n" * 70_000,
        "c.txt": "c",
        "d.txt": "d",
        ".env": "A=1",
    }
    monkeypatch.setattr(limits, "DIFF_FILE_COUNT", 1)
    parcel = packed(write(project, files), diff="HEAD")
    assert sent(parcel).keys() == {DIFF_NAME, "c.txt"}
    assert parcel.bundle.omissions == (
        "old.py (holds what looks like a key)",
        ".env (is named like a file of credentials)",
        "big.txt (is past 300 KiB of diff)",
        "a.png (binary, added, 1 bytes, sha256 6e340b9cffb37a98)",
    )
    assert b"+d\n" in sent(parcel)[DIFF_NAME]


@pytest.mark.parametrize(
    ("base", "words"),
    [
        ("nowhere", "no commit"),
        ("--output=x", "no commit"),
        ("a..b", "no commit"),
        ("HEAD", "Nothing has changed"),
    ],
)
def test_a_bad_base_is_refused(project, base, words):
    with pytest.raises(Refused, match=words):
        packed(project, diff=base)


@pytest.mark.parametrize("staged", [True, False])
def test_invariant_12_an_omitted_file_does_not_ride_along_with_another(project, tmp_path, staged):
    (project / "notes.txt").unlink()
    git(write(project, {"notes.txt/.env": "HIDDEN"}), "add", "-A")
    (project / "link").symlink_to(write(tmp_path / "outside", {"null": "HIDDEN"}))
    parcel = packed(project, diff="HEAD", staged=staged)
    assert parcel.bundle.omissions == ("notes.txt/.env (is named like a file of credentials)",)
    assert sent(parcel).keys() == {DIFF_NAME}
    assert b"-notes" in sent(parcel)[DIFF_NAME]
    assert b"HIDDEN" not in sent(parcel)[DIFF_NAME]


def test_invariant_14_changes_that_a_diff_cannot_show_are_listed(project):
    repository(project / "src/module", {"a": ""})
    git(project, "add", "src/module")
    repository(project / "src/nested", {"a": ""})
    write(project, {"value.txt": "new", "src/a.py": "a", "src/module/a": "edited"})
    assert packed(project / "src", diff="HEAD").bundle.omissions == (
        "module (is a submodule with uncommitted edits)",
        "nested (is a repository of its own)",
        ".. (1 more outside the workspace root)",
    )


def test_a_move_is_shown_as_one_and_costs_no_attachment(project):
    git(project, "mv", "notes.txt", "moved.txt")
    (diff,) = sent(packed(project, staged=True)).values()
    assert b"rename from notes.txt" in diff


def test_a_diff_with_nothing_to_send_is_refused_and_a_path_can_be_excluded(project):
    with pytest.raises(Refused, match=r"None of the change can be sent: logo\.png"):
        packed(write(project, {"logo.png": b"\0"}), diff="HEAD")
    assert (
        packed(write(project, {"a.py": "a"}), diff="HEAD", exclude=["**/*.png"]).bundle.omissions
        == ()
    )


def test_a_misspelt_field_is_an_error():
    for make in (lambda: Ask(text="?", file=["a"]), lambda: Options(allowed=["src"])):
        with pytest.raises(ValueError, match="Extra inputs"):
            make()
