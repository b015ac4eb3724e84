"""The stand-in for GitHub behaves as GitHub does, and its checks can fail."""

from contextlib import closing

import httpx2
import pytest

from tests.support.github import COLLEAGUE, OWNER, STRANGER, TOKEN, GitHub, description
from tests.support.github.description import Violation
from tests.support.things import commit, git


def client(hub):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return httpx2.Client(base_url=f"{hub.url}/repos/acme/shop/", headers=headers)


@pytest.fixture
def hub(project):
    with closing(GitHub(project)) as hub, client(hub) as hub.api:
        yield hub


@pytest.fixture
def pull(hub, project):
    git(project, "checkout", "-qb", "feature")
    commit(project, {"value.txt": "new\n"})
    return hub.open_pull("feature", body="Closes #2")


@pytest.mark.parametrize(
    ("method", "path", "body", "words"),
    [
        ("GET", "issue/1", None, "GitHub has no GET"),
        ("PUT", "issues/1/comments", {"body": "a"}, "GitHub has no PUT"),
        ("GET", "issues/one", None, "'one' is not of type 'integer'"),
        ("GET", "issues?label=relay", None, r"takes no \['label'\]"),
        ("GET", "issues?state=merged", None, "'merged' is not one of"),
        ("GET", "issues?since=yesterday", None, "is not a 'date-time'"),
        ("GET", "issues", {"state": "all"}, "takes no body"),
        ("POST", "issues/1/comments", {}, "'body' is a required property"),
        ("POST", "issues/1/comments", {"body": None}, "None is not of type 'string'"),
        ("POST", "pulls/1/reviews", {"comments": [{"path": "", "body": "", "row": 1}]}, "'row'"),
    ],
)
def test_a_request_outside_the_description_fails_the_test(tmp_path, method, path, body, words):
    hub = GitHub(tmp_path)
    with pytest.raises(Violation, match=words), closing(hub), client(hub) as api:
        api.request(method, path, json=body)
    assert hub.writes == []


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((201, {}), "never answers 201"),
        ((200, {"number": "1"}), r"\$.number: '1' is not of type 'integer'"),
        ((200, {"title": None}), r"\$.title: None is not of type 'string'"),
        ((200, {"user": {"id": None}}), r"\$.user.id"),
        ((404, {"message": 404}), r"\$.message"),
    ],
)
def test_a_reply_outside_the_description_fails_the_test(tmp_path, answer, words):
    hub = GitHub(tmp_path)
    hub.mishaps["GET issues/1"] = answer
    with pytest.raises(Violation, match=words), closing(hub), client(hub) as api:
        api.get("issues/1")


def test_a_payload_outside_the_description_is_refused():
    with pytest.raises(Violation, match=r"\$.issue.number"):
        description.payload("issues", {"action": "labeled", "issue": {"number": "1"}})


def test_pages_etags_and_limits(hub):
    hub.page_size = 2
    for _ in range(3):
        hub.open_issue()
    first = hub.api.get("issues")
    second = hub.api.get(first.links["next"]["url"])
    assert [issue["number"] for issue in first.json() + second.json()] == [3, 2, 1]
    same = {"If-None-Match": first.headers["etag"]}
    assert (hub.api.get("issues", headers=same).status_code, hub.used) == (304, 2)
    hub.label(3, "relay")
    assert hub.api.get("issues", headers=same).status_code == 200
    hub.clock.stop()
    hub.exhaust_quota(30)
    hub.slow_down(90, 429)
    assert hub.api.get("issues").headers["x-ratelimit-remaining"] == "0"
    hub.clock.advance(30)
    assert hub.api.get("issues").headers["retry-after"] == "60"
    hub.revoke()
    hub.api.get("issues")
    hub.restore()
    hub.lost_answers.add("POST issues/1/comments")
    hub.api.post("issues/1/comments", json={"body": "Once."})
    assert [request.status for request in hub.requests[-4:]] == [403, 429, 401, 502]
    assert [write.body for write in hub.writes] == [{"body": "Once."}]


def test_a_pull_request_follows_its_branch(hub, pull, project):
    issue, comment = hub.open_issue(), hub.review_comment(1, "Why?", "value.txt", 1)
    lines = []
    for text in ("first\nnew\n", "first\nnewer\n"):
        tip = commit(project, {"value.txt": text})
        lines.append(hub.api.get(f"pulls/comments/{comment['id']}").json()["line"])
    assert (lines, git(project, "rev-parse", "refs/pull/1/head")) == ([2, None], tip)
    git(project, "reset", "-q", "--hard", "HEAD^")
    hub.merge(1)
    assert git(project, "show", "main:value.txt") == "first\nnew"
    events = [event["event"] for event in hub.api.get("issues/1/events").json()]
    assert (events, issue["state"]) == (["head_ref_force_pushed", "merged", "closed"], "closed")
    assert "merged" not in hub.api.get("pulls?state=all").json()[0]


def test_a_deleted_branch_or_fork_closes_its_pull_request(hub, pull, project, tmp_path):
    git(tmp_path, "clone", "-q", project, "fork")
    hub.open_pull("feature", fork=tmp_path / "fork", by=STRANGER)
    tip = commit(tmp_path / "fork", {"more.txt": "more\n"})
    git(project, "checkout", "-q", "main")
    git(project, "branch", "-D", "feature")
    assert [(p["number"], p["head"]["sha"]) for p in hub.api.get("pulls").json()] == [(2, tip)]
    hub.delete_fork(2)
    assert (hub.api.get("pulls").json(), hub.api.get("pulls/2").json()["head"]["repo"]) == (
        [],
        None,
    )


def test_each_route_and_each_webhook_agrees_with_the_description(hub, pull):
    sha, run = pull["head"]["sha"], hub.run_ci("feature")
    hub.open_issue(labels=["relay"])
    git(hub.origin, "branch", "next", "main")
    said, line = hub.comment(1, "Hello.")["id"], hub.review_comment(1, "Why?", "value.txt", 1)
    review, text = f"pulls/1/reviews/{line['pull_request_review_id']}", {"body": "Text."}
    placed = {"path": "value.txt", "line": 1, **text}
    writes = [
        ("POST", "issues/1/labels", {"labels": ["a b"]}),
        ("DELETE", "issues/1/labels/a%20b", None),
        ("PATCH", f"issues/comments/{said}", text),
        ("PATCH", "pulls/1", {"title": "Another", "base": "next"}),
        ("POST", "pulls/1/reviews", {"event": "APPROVE", "comments": [placed]}),
        ("PUT", review, text),
        ("POST", "pulls/1/comments", {"commit_id": sha, **placed}),
        ("POST", f"pulls/1/comments/{line['id']}/replies", text),
        ("PATCH", f"pulls/comments/{line['id']}", text),
        ("POST", f"statuses/{sha}", {"state": "success"}),
    ]
    reads = [
        *(f"{hub.url}/user", f"{hub.url}/repos/acme/shop", "branches/feature"),
        *("git/ref/heads/feature", f"actions/workflows/{run['workflow_id']}"),
        *("issues", "issues/1", "issues/2/labels", "issues/2/events", "issues/events"),
        *("issues/comments", "issues/1/comments", f"issues/comments/{said}"),
        *("pulls/1/reviews", review, f"{review}/comments", "pulls/comments", "pulls/1/comments"),
        *(f"commits/{sha}/{part}" for part in ("status", "statuses", "check-runs")),
        *("actions/runs", f"actions/runs/{run['id']}", f"actions/runs/{run['id']}/jobs"),
        *(f"collaborators/{login}/permission" for login in (OWNER, COLLEAGUE, STRANGER)),
    ]
    ends = [
        ("DELETE", f"issues/comments/{said}", None),
        ("DELETE", f"pulls/comments/{line['id']}", None),
        *(("PATCH", "pulls/1", {"state": state}) for state in ("closed", "open")),
    ]
    for method, path, body in (*writes, *(("GET", path, None) for path in reads), *ends):
        answer = hub.api.request(method, path, json=body)
        assert answer.is_success, answer.text
        assert method != "GET" or answer.json()
    hub.edit(2, body="Other.")
    hub.unlabel(2, "relay")
    commit(hub.origin, {"more.txt": "more\n"})
    hub.retarget(1, "main")
    hub.merge(1)
    hub.reopen(2)
    assert {event for event, _ in hub.webhooks()} == {
        *("issues", "issue_comment", "check_run", "status", "workflow_run", "pull_request"),
        *("pull_request_review", "pull_request_review_comment"),
    }
