"""What a review of a change sends first, what it only lists, and what a person may waive."""

import hashlib
import json

import pytest

from relay.base import limits
from relay.base.errors import Refused
from relay.reviews import evidence
from relay.reviews.diffs import DIFF_NAME
from relay.reviews.intake import Ask, pack
from relay.workspace import patches
from tests.support.model_server import finding, reviews
from tests.support.things import commit, git, write

LOGO, OTHER_LOGO = b"\x89PNG\0one", b"\x89PNG\0other"
SHA256 = hashlib.sha256(LOGO).hexdigest()
WAIVING = '[review]\nwaive = ["**/*.png"]\n'
REVIEWED = {"reviewer": "responses", "api_confirmed": True}


def packed(root, diff="HEAD", **more):
    return pack(Ask(text="Is it right?", workspace_root=root, diff=diff, **more), person="ada")


def sent(parcel):
    return {each.name: each.data for each in parcel.bundle.attachments}


def order(parcel):
    lines = patches.read(evidence.lines_of(sent(parcel)[DIFF_NAME]))
    return list(dict.fromkeys(line.file for line in lines if line.file))


def checked(parcel, *claims):
    answer = {"findings": claims, "openQuestions": [], "summary": "S.", "verdict": "approve"}
    return evidence.report(json.dumps(answer), sent(parcel)).findings


def package_lock(version, **hosts):
    packages = {
        f"node_modules/{name}": {
            "version": version,
            "resolved": f"https://{hosts.get(name, 'registry.npmjs.org')}/{name}-{version}.tgz",
            "integrity": f"sha512-{hashlib.sha512(f'{name}{version}'.encode()).hexdigest()}",
        }
        for name in (f"p{number}" for number in range(480))
    }
    return json.dumps({"lockfileVersion": 3, "packages": packages}, indent=2)


def test_field_case_41_source_goes_first_and_a_lock_file_is_summarised(project):
    commit(project, {"package-lock.json": package_lock("1.0.0")})
    sources = {f"src/{name}.js": f"export const {name} = 1;\n" * 1500 for name in "abc"}
    write(project, {"package-lock.json": package_lock("1.0.1", p479="cdn.example"), **sources})
    parcel = packed(project)
    assert order(parcel) == [*sources, "package-lock.json"]
    assert sent(parcel).keys() == {DIFF_NAME, *sources}
    (omission,) = parcel.bundle.omissions
    assert omission.startswith("package-lock.json (lock file, only summarised, modified,")
    assert (
        b"# Hosts that it newly names: cdn.example\n# Changes to packages: 480\n"
        b"# p479 1.0.0 -> 1.0.1 from cdn.example\n# p0 1.0.0 -> 1.0.1 from registry.npmjs.org\n"
    ) in sent(parcel)[DIFF_NAME]
    (found,) = checked(parcel, finding("package-lock.json", (1, 1), "1.0.1 from cdn.example"))
    assert (found.evidence_status, found.place) == ("verified", "package-lock.json:1")
    assert packed(project, waive=["package-lock.json"]).bundle.omissions == ()


def test_only_the_base_says_what_is_generated(project):
    commit(project, {".gitattributes": "a.py linguist-generated\nd.min.js -linguist-generated\n"})
    files = {"a.py": "a", "b.js": "b;" * 600, "c.py": "c", "d.min.js": "d", "e_pb2.py": "e"}
    write(project, {".gitattributes": "c.py linguist-generated\n", "yarn.lock": "y", **files})
    parcel = packed(project)
    assert order(parcel)[1:] == ["c.py", "d.min.js", "yarn.lock", "a.py", "b.js", "e_pb2.py"]
    assert parcel.bundle.omissions == ()


@pytest.mark.parametrize(
    "first_line", [b"#" * 2 * limits.MIB, b"# caf\xe9"], ids=["large", "latin"]
)
def test_a_file_that_cannot_go_whole_sends_its_hunks(project, monkeypatch, first_line):
    monkeypatch.setattr(limits, "ATTACHMENTS", limits.MIB)
    text = first_line + b"\n" + b"pass\n" * 50
    commit(project, {"big.py": text + b"x = 1\n"})
    parcel = packed(write(project, {"big.py": text + b"x = 1 / 0\n"}))
    assert (sent(parcel).keys(), parcel.bundle.omissions) == ({DIFF_NAME}, ())
    cited = [((52, 52), "x = 1 / 0"), ((7, 7), "1 / 0"), ((52, 52), "x = 2")]
    found = checked(parcel, *(finding("big.py", *each) for each in cited))
    assert [each.evidence_status for each in found] == ["verified", "relocated", "unsupported"]
    assert [each.place for each in found[:2]] == ["big.py:52"] * 2


def test_each_binary_change_is_listed_with_its_sizes_and_hash(project):
    commit(project, {"gone.png": LOGO, "logo.png": OTHER_LOGO, "moved.bin": b"\0" * 99})
    git(project, "mv", "moved.bin", "here.bin")
    git(project, "rm", "-q", "gone.png")
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 5000\n"
    commit(project, {"logo.png": LOGO, "film.mp4": pointer})
    assert packed(project, diff="HEAD^!").bundle.omissions == (
        f"film.mp4 (binary, added, 5,000 bytes, sha256 {'a' * 16})",
        f"gone.png (binary, deleted, 8 bytes, sha256 {SHA256[:16]})",
        f"logo.png (binary, modified, 10 to 8 bytes, sha256 {SHA256[:16]})",
    )


def test_a_waiver_covers_only_its_bytes_and_no_source(project):
    write(project, {"logo.png": LOGO, "big.py": "pass\n" * 70_000, "value.txt": "new\n"})
    pinned, too_large = [f"logo.png@{SHA256[:16]}"], ("big.py (is past 300 KiB of diff)",)
    assert packed(project, waive=pinned).bundle.omissions == too_large
    assert packed(project, waive=["**"]).bundle.omissions == too_large
    other = packed(write(project, {"logo.png": OTHER_LOGO}), waive=pinned)
    assert [file.waived_by for file in other.bundle.unread] == [None]


def test_source_does_not_become_waivable_by_padding_a_stray_byte_or_a_link(project):
    commit(project, {"web/long.js": "ok()\n", "web/nul.js": "ok()\n", "web/logo.png": LOGO})
    write(project, {"web/long.js": "bad()".ljust(limits.DIFF), "web/nul.js": b"bad() //\0"})
    (project / "web/logo.png").unlink()
    (project / "web/logo.png").symlink_to("../notes.txt")
    bundle = packed(project, waive=["web"]).bundle
    assert [omission.partition(", ")[0] for omission in bundle.omissions] == [
        "web/logo.png (is binary",
        "web/long.js (is past 300 KiB of diff)",
        "web/nul.js (no longer text",
    ]
    assert packed(project, waive=[bundle.unread[0].pinned_name]).bundle.unread[0].waived_by


def test_a_move_hides_no_deletion_or_new_file_and_sends_no_credentials(project):
    commit(
        project, {"auth.py": "check()\n", "docs/a.py": "run()\n", ".env": "A=1\n" * 9 + "P=pw\n"}
    )
    for old, new in (("auth.py", "docs/b.py"), ("docs/a.py", "new.py"), (".env", ".env.example")):
        git(project, "mv", old, new)
    parcel = packed(write(project, {".env.example": "A=1\n" * 9 + "P=\n"}), exclude=["docs"])
    diff = sent(parcel)[DIFF_NAME]
    assert (b"-check()" in diff, b"+run()" in diff, b"docs/" in diff) == (True, True, False)
    assert parcel.bundle.omissions == (".env.example (was named like a file of credentials)",)


def test_what_a_filter_makes_of_a_file_does_not_pass_for_it(project, monkeypatch):
    monkeypatch.setattr(limits, "DIFF_FILE_COUNT", 1)
    git(project, "config", "filter.lfs.clean", "cksum")
    files = {"b.csv": "1,2\n", "c.py": '"$Id: "; bad(); "$"\n', "d.py": "ok()\n"}
    write(project, {".gitattributes": "*.csv filter=lfs\nc.py ident\n", **files})
    git(project, "add", "-A")
    assert [file.path for file in packed(project).bundle.unread] == ["b.csv", "c.py"]


def test_a_change_outside_a_sparse_checkout_is_sent(project):
    commit(project, {"here/a.py": "a\n", "there/b.py": "old\n"})
    commit(project, {"there/b.py": "new\n"})
    git(project, "sparse-checkout", "set", "--sparse-index", "here")
    files = sent(packed(project, diff="HEAD^"))
    assert (b"-old\n+new\n" in files[DIFF_NAME], files["there/b.py"]) == (True, b"new\n")


def test_relay_toml_waives_as_the_base_has_it(project):
    def waived_by(diff):
        return packed(project, diff=diff).bundle.unread[0].waived_by

    commit(project, {"relay.toml": "\ufeff" + WAIVING.replace("\n", "\r\n"), "logo.png": LOGO})
    assert waived_by("HEAD^") is None
    commit(project, {"relay.toml": "[review", "logo.png": OTHER_LOGO})
    assert waived_by("HEAD^") == waived_by("HEAD^!") == "relay.toml"
    broken = packed(write(project, {"relay.toml": WAIVING, "logo.png": LOGO}))
    assert "no waiver is read from the base's relay.toml" in broken.bundle.omissions[0]


def test_a_waived_review_can_approve_and_says_what_it_did_not_read(bench, model):
    model(reviews())
    write(bench.project, {"logo.png": LOGO, "value.txt": "new\n"})
    assert bench.finish(bench.ask(diff="HEAD")).result.verdict == "inconclusive"
    asked = {"diff": "HEAD", "waive": ["*.png"], "idempotency_key": "once"}
    run = bench.finish(bench.ask(**asked))
    assert (run.result.verdict, run.result.caveats) == ("approve", ())
    assert [(f.path, f.sha256, f.waived_by) for f in run.receipt.waived] == [
        ("logo.png", SHA256, bench.client.person)
    ]
    assert run.result.unread == run.receipt.waived
    receipt = run.receipt.document()
    assert bench.client.verify(run.id, receipt).ok
    del receipt["waived"]
    assert not bench.client.verify(run.id, receipt).ok
    write(bench.project, {"logo.png": OTHER_LOGO})
    with pytest.raises(Refused, match="other files"):
        bench.ask(**asked)


def test_a_key_of_the_first_release_still_finds_its_run(project):
    """The hashes are those that release 135ce9a computes for these files."""
    write(project, {"a.lock": "a\n", "logo.png": LOGO, "z.py": "z\n"})
    request = packed(project, idempotency_key="once").request("machine", {})
    released = request.but(
        question_sha256=None,
        prompt_sha256="21da6c13977055175b342f6c181f5dd3b803df55880b2cea55aa34ce8c5469cd",
        manifest=request.manifest.but(
            sha256="2009ba040a85040c1d367bc3362f40046f76d84b0319f98b2a6dbf7ae2b6bac8"
        ),
        unread=(),
        as_released=None,
    )
    assert request.repeats(released)
    assert (
        not packed(project, idempotency_key="once", waive=["*"])
        .request("machine", {})
        .repeats(released)
    )


def test_a_person_waives_a_binary_at_the_review_gate_for_its_bytes_alone(bench, model, monkeypatch):
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    model(reviews(), reviews(finding("notes.txt", (1, 1), "one", "high")), reviews())
    draws = r"echo new > value.txt; echo {0} > notes.txt; printf '\0%s' {0} > logo.png"
    view = bench.run(draws.format("one"), draws.format("two"), **REVIEWED)
    assert "logo.png (binary, added, 4 bytes" in view["attention"][0]["message"]
    with pytest.raises(Refused, match="names none of the files"):
        bench.reply("waive icon.png")
    bench.reply("waive logo.png")
    assert bench.work()["workflow"]["state"] == "WAITING_FOR_HUMAN"  # the agent has redrawn it
    bench.reply("Waive")
    review = bench.work()["receipt"]["review"]
    assert (review["passed"], [file["sha256"] for file in review["waived"]]) == (
        True,
        [hashlib.sha256(b"\0two").hexdigest()],
    )
    assert bench.client.verify(bench.run_id).ok
