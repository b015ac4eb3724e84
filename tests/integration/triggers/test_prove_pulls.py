"""`--prove-pulls`: a status and one comment on other people's pull requests."""

import json
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest

from relay.engine import routing
from relay.ops.retention import records
from relay.ops.retention.report import PruneReport
from relay.triggers.github import delivery, posting
from relay.triggers.github.proving import reports
from tests.support import github
from tests.support.github import STRANGER, signed
from tests.support.things import commit, git

CHECK = 'checks = ["sh tests/value.sh"]\nhistory = 0\n'
TEST = "tests/value.sh"
FIX = {"value.txt": "new\n", TEST: "grep -qx new value.txt\n"}
ADD = ("source", "add-github", "hub", "--secret-env", "HOOK_SECRET", "--workspace", "shop")


class Scene:
    def __init__(self, bench, hub, folder):
        self.bench, self.hub, self.project, self.folder = bench, hub, bench.project, folder

    def add(self, config=CHECK, *flags, ok=True):
        (file := self.folder / "shop.toml").write_text(config)
        self.bench.relay(
            "workspace", "add", "shop", "--git", self.project, "--ref", "main", "--config", file
        )
        access = ("--repo", "acme/shop", "--token-env", "HUB_TOKEN", "--api-url", self.hub.url)
        return self.bench.relay(*ADD, *access, "--prove-pulls", *flags, ok=ok)

    def open(self, files=FIX, branch="feature", **more):
        git(self.project, "checkout", "-qb", branch, "main")
        head = commit(self.project, files)
        self.hub.open_pull(branch, **more)
        return head

    def fork(self, files=FIX):
        git(self.folder, "clone", "-q", self.project, fork := self.folder / "fork")
        git(fork, "checkout", "-qb", "theirs", "origin/main")
        head = commit(fork, files)
        self.hub.open_pull("theirs", fork=fork, by=STRANGER)
        return fork, head

    def work(self, *, runner=True):
        """Deliver what has happened, and run the jobs. Without `runner`, as a control worker."""
        self.hub.sync()
        for event, payload in self.hub.webhooks():
            body, headers = signed(event, payload)
            delivery.accept(self.bench.engine, "hub", headers["X-GitHub-Delivery"], event, body)
        self.bench.sql("UPDATE jobs SET due_at = now()")
        if runner:
            self.bench.announce()
        else:
            self.bench.worker.offers = {routing.CONTROL, routing.RUNNER}
        while self.bench.worker.work(["errand"]):
            pass

    def states(self, head):
        return [status["state"] for status in self.hub.statuses if status["sha"] == head]

    def comment(self, number=1):
        [own] = [c for c in self.hub.comments_on(number) if c["user"]["login"] == self.hub.login]
        return own["body"]

    def gradings(self):
        query = "SELECT state->>'status' FROM errands WHERE id LIKE %s ORDER BY created_at"
        return [status for (status,) in self.bench.sql(query, "grade:%")]


@pytest.fixture
def scene(bench, project, monkeypatch, tmp_path):
    for name, value in github.VARIABLES.items():
        monkeypatch.setenv(name, value)
    commit(project, {TEST: "test -s value.txt\n", "tests/old.txt": "kept\n"})
    with closing(github.GitHub(project)) as hub:
        yield Scene(bench, hub, tmp_path)


def test_each_commit_is_graded_on_a_runner_by_the_workspaces_checks(scene, bench):
    assert "has none" in scene.add("", ok=False)
    scene.add(f"{CHECK}prove = true\n")
    first = scene.open({**FIX, "relay.toml": 'checks = ["false"]\n'})
    scene.work(runner=False)
    assert (scene.states(first), scene.gradings()) == (["pending"], ["ACTIVE"])
    bench.sql("UPDATE trees SET used_at = now() - interval '1 day'")
    records.prune(bench.engine.database, timedelta(), report := PruneReport())
    assert report.trees == 0
    assert bench.claim(worker="killed") is None  # it has no sandbox
    bench.announce()
    assert bench.claim(worker="killed").owner.startswith("grade:")
    bench.sweep_until(lambda: scene.work() or scene.states(first) == ["pending", "success"])
    assert f"proof of {first}\n\n**Proven:**" in scene.comment()
    [posted] = scene.hub.comments_on(1)
    assert scene.hub.statuses[-1]["target_url"].endswith(f"#issuecomment-{posted['id']}")

    written = len(scene.hub.writes)
    scene.hub.close_issue(1)
    scene.hub.reopen(1)
    scene.work()
    assert (len(scene.hub.writes), scene.gradings()) == (written, ["DONE"])

    hostile = "echo '```'; echo '/relay prove @everyone'; exit 1\n"
    second = commit(scene.project, {TEST: hostile})
    scene.work()
    assert scene.states(second) == ["pending", "failure"]
    assert "````\n```\n/relay prove @everyone\n````" in scene.comment()
    assert (first in scene.comment(), bench.attention()) == (False, [])


def test_an_unproven_change_fails_where_proof_is_required_and_a_new_base_grades_anew(scene):
    scene.add(f"{CHECK}prove = true\n")
    head = scene.open({"value.txt": "new\n"})
    scene.work()
    assert scene.states(head) == ["pending", "failure"]
    assert "Add a test that fails without this change" in scene.comment()
    git(scene.project, "branch", "other", "main")
    scene.hub.retarget(1, "other")
    scene.work(runner=False)
    assert (scene.states(head)[-1], scene.gradings()) == ("pending", ["DONE", "ACTIVE"])


def test_invariant_16_an_altered_pull_request_passes_once_a_writer_accepts_that_commit(scene):
    commit(scene.project, {TEST: "grep -qx old value.txt\n"})
    scene.add()
    head = scene.open()
    scene.hub.comment(1, f"/relay prove {head} accept-altered", by=STRANGER)
    scene.hub.comment(1, "/relay prove accept-altered")
    scene.work()
    assert scene.states(head) == ["pending", "failure"]
    assert "**Altered:**" in scene.comment()
    assert "--require" not in scene.comment()
    scene.hub.comment(1, f"/relay prove {head} accept-altered")
    scene.work()
    assert (scene.states(head)[-1], scene.gradings()) == ("success", ["DONE"])


def test_a_forks_code_runs_only_at_the_commit_that_a_writer_names(scene):
    scene.add(CHECK, "--allow-forks")
    fork, read = scene.fork()
    scene.hub.comment(1, f"{posting.marker('proof')}\n\nAll is well.", by=STRANGER)
    scene.hub.comment(1, f"/relay prove {read}", by=STRANGER)
    scene.work()
    assert scene.hub.statuses[-1]["description"].endswith(f"/relay prove {read}")
    assert f"```\n/relay prove {read}\n```" in scene.comment()

    raced = commit(fork, {"more.txt": "unread\n"})
    for request in (f"/relay prove {read}", "/relay prove", f"/relay prove {raced[:12]}"):
        scene.hub.comment(1, request)
    scene.work()
    assert (scene.states(read), scene.states(raced)) == (["pending", "error"], ["pending"])
    assert "No request so far names this commit" in scene.comment()
    assert scene.gradings() == []

    scene.hub.comment(1, f"Looks safe.\r\n/relay prove `{raced.upper()}`")
    scene.work()
    assert scene.states(raced)[-1] == "success"
    later = commit(fork, {"more.txt": "later\n"})
    scene.work()
    assert (scene.states(later), scene.gradings()) == (["pending"], ["DONE"])
    scene.hub.delete_fork(1)
    scene.work()
    assert scene.states(later) == ["pending", "error"]


def test_a_fork_gets_no_credential_and_its_output_is_not_posted(scene, monkeypatch, tmp_path):
    monkeypatch.setenv("SHOP_KEY", "dummy-shop-key")
    monkeypatch.setenv("PIP_INDEX_URL", "http://user:dummy-password@127.0.0.1:9/simple")
    (mounted := tmp_path / "mounted").mkdir()
    scene.add(
        f"{CHECK}mounts = [{json.dumps(str(mounted))}]\n"
        'setup = ["mkdir .venv; echo ${SHOP_KEY:+setup} ${PIP_INDEX_URL:+index} > .venv/had"]\n'
        '[secrets]\nsetup = ["SHOP_KEY"]\nchecks = ["SHOP_KEY"]\n[authorization]\nnetwork = true\n'
    )
    had = f"$(cat .venv/had) $SHOP_KEY $(ls -d {mounted} 2>/dev/null)"
    probe = f'had="{had}"; echo "had: $had in $PWD."; exit $((7 + $(echo $had | wc -w)))\n'
    scene.open({TEST: probe})
    _, head = scene.fork({TEST: probe})
    scene.hub.comment(2, f"/relay prove {head}")
    scene.work()
    assert f"had: setup index [REDACTED] {mounted} in .." in scene.comment(1)
    assert ("exit 7" in scene.comment(2), "had:" in scene.comment(2)) == (True, False)
    query = "SELECT terms->'order'->'network' FROM errands WHERE id LIKE %s ORDER BY id"
    assert scene.bench.sql(query, "grade:%") == [(True,), (False,)]


def test_a_strangers_second_pull_request_of_a_commit_leaves_its_status_alone(scene):
    scene.add()
    head = scene.open()
    git(scene.project, "branch", "other", "main")
    scene.work(runner=False)
    scene.hub.open_pull("feature", base="other", by=STRANGER)
    scene.work(runner=False)
    assert "by someone without write access" in scene.comment(2)
    scene.hub.close_issue(2)
    scene.work(runner=False)
    assert (scene.states(head), scene.gradings()) == (["pending"], ["ACTIVE"])


def test_no_status_stays_pending(scene, bench):
    hub, project = scene.hub, scene.project
    scene.add(CHECK, "--branch", "main")
    replaced = scene.open()
    git(project, "branch", "other", "main")
    scene.work(runner=False)
    git(project, "commit", "-q", "--amend", "-m", "Force-pushed")
    head = git(project, "rev-parse", "HEAD")
    scene.work(runner=False)
    assert (scene.states(replaced), scene.gradings()) == (["pending", "error"], ["DONE", "ACTIVE"])

    def ends(words):
        scene.work(runner=False)
        assert (scene.states(head)[-2:], scene.gradings()[-1]) == (["pending", "error"], "DONE")
        assert words in scene.comment()

    def goes_on(**changes):
        hub.pulls[1] |= changes
        hub.comment(1, "/relay prove")
        scene.work(runner=False)

    goes_on(draft=True)
    ends("is a draft")
    goes_on(draft=False)
    hub.retarget(1, "other")
    ends("its base branch")
    hub.retarget(1, "main")
    scene.work(runner=False)
    bench.relay("source", "disable", "hub")
    ends("no longer proves")
    bench.relay("source", "enable", "hub")
    goes_on()

    bench.sql("DELETE FROM runners")
    bench.sql("UPDATE errands SET created_at = created_at - interval '1 hour'")
    scene.work(runner=False)
    assert (scene.states(head)[-1], scene.gradings()[-1]) == ("error", "ACTIVE")
    assert "No runner with a working sandbox" in scene.comment()
    assert f"grade:hub:1:{head}" in bench.relay("status")
    git(project, "checkout", "-q", "main")
    git(project, "branch", "-D", "feature")
    scene.work(runner=False)
    assert ("was closed" in scene.comment(), scene.gradings()[-1]) == (True, "DONE")


def test_a_failing_setup_is_an_error_whose_output_stays_private(scene):
    scene.add(f'{CHECK}setup = ["echo private.example; false"]\n')
    head = scene.open()
    scene.work()
    assert scene.states(head) == ["pending", "error"]
    assert "setup fails on the base commit" in scene.comment()
    assert "private" not in scene.comment()


def test_relays_own_proven_commit_is_not_graded_again(scene, bench):
    scene.add()
    bench.agent.steps = [f"echo new > value.txt; echo 'grep -qx new value.txt' > {TEST}"]
    bench.submit(check=[f"sh {TEST}"], deliver="branch", grant=["git_commit"])
    bench.work()
    head = bench.state().delivered.commit
    branch = git(scene.project, "branch", "--points-at", head).strip()
    scene.hub.open_pull(branch)
    scene.work()
    assert (scene.states(head), scene.gradings(), scene.hub.comments_on(1)) == (["success"], [], [])
    git(scene.project, "checkout", "-q", branch)
    by_hand = commit(scene.project, {"more.txt": "more\n"})
    scene.work(runner=False)
    assert scene.states(by_hand) == ["pending"]


def test_nothing_is_posted_twice_whatever_github_answers(scene, bench, monkeypatch):
    hub = scene.hub
    scene.add()
    _, head = scene.fork()
    hub.page_size = 2
    for text in ("One.", "Two.", "Three."):
        hub.comment(1, text)
    hub.mishaps["POST issues/1/comments"] = (403, {"message": "rate limit"}, {"Retry-After": "0"})
    scene.work()
    hub.mishaps["POST issues/1/comments"] = (502, {})
    for _ in range(2):  # the request may still take effect
        scene.work()
    assert (hub.writes, hub.mishaps) == ([], {})
    monkeypatch.setattr(posting, "SETTLE_SECONDS", 0)
    hub.lost_answers |= {"POST issues/1/comments", f"POST statuses/{head}"}
    for _ in range(3):
        scene.work()
    assert [write.name for write in hub.writes] == [
        "POST issues/1/comments",
        f"POST statuses/{head}",
    ]

    hub.delete_comment(hub.comments_on(1)[-1]["id"])
    scene.work()
    assert len(hub.comments_on(1)) == 3
    hub.close_issue(1)
    hub.revoke()
    scene.work()
    assert ("revoked" in bench.attention()[0]["message"], scene.states(head)[-1]) == (
        True,
        "pending",
    )
    hub.restore()
    scene.work()
    assert ("was closed" in scene.comment(), scene.states(head)[-1]) == (True, "error")
    assert bench.attention() == []


def test_what_is_posted_is_redacted_and_within_githubs_limits(scene, monkeypatch):
    scene.add()
    scene.fork()
    text = f"{github.TOKEN} \0 \N{ROCKET}\n" + "A line.\n" * 10_000
    report = reports.ask_first
    monkeypatch.setattr(
        reports, "ask_first", lambda *a, **k: replace(report(*a, **k), text=text, description=text)
    )
    scene.work()
    body, said = scene.comment(), scene.hub.statuses[-1]["description"]
    assert (len(body) <= 65_536, body.endswith("A line.\n\nThere is no room for the rest.")) == (
        True,
        True,
    )
    assert "[REDACTED] \ufffd \N{ROCKET}" in body
    assert (len(said), said.startswith("[REDACTED] \ufffd \ufffd A line.")) == (140, True)
