"""Commit statuses and check runs."""

from tests.support.github.repository import REPOSITORY, Repository, described, user
from tests.support.github.routing import Listing, Refusal, action, route
from tests.support.things import git

LONGEST_DESCRIPTION = 140


class Statuses(Repository):
    """`statuses` and `check_runs` are lists, oldest first."""

    def __init__(self, origin):
        super().__init__(origin)
        self.statuses, self.check_runs = [], []

    @action
    def set_status(self, sha, state, context="default", by="ci[bot]", **more):
        status = self._new(by, sha=sha, state=state, context=context, creator=user(by), **more)
        self.statuses.append(status)
        author = {"name": "Test", "email": "test@example.com", "date": status["created_at"]}
        commit = {"sha": sha, "commit": {"author": author, "committer": author}}
        sent = status | {"name": REPOSITORY["full_name"], "commit": commit}
        self._announce("status", None, by, **sent)
        return status

    @action
    def check_run(self, sha, conclusion="failure", name="lint", branch=None, **more):
        """A finished check of a GitHub App. `output` may hold a `title`, `summary` and `text`."""
        suite = {"id": next(self._ids), "head_branch": branch, "head_sha": sha}
        ended = {"status": "completed", "conclusion": conclusion, "completed_at": self.clock.now()}
        fields = {"check_suite": suite, "app": {"slug": "ci"}, "started_at": self.clock.now()}
        check = self._new("ci[bot]", head_sha=sha, name=name, **ended | fields | more)
        check.setdefault("html_url", self._web(f"runs/{check['id']}"))
        self.check_runs.append(check)
        self._announce("check_run", "completed", "ci[bot]", check_run=check)
        return check

    def _commit(self, ref):
        try:
            return git(self.origin, "rev-parse", "--verify", f"{ref}^{{commit}}")
        except AssertionError:
            raise Refusal(422, f"No commit found for SHA: {ref}") from None

    @route("POST statuses/{sha}")
    def _create_status(self, request, sha):
        if len(request.body.get("description") or "") > LONGEST_DESCRIPTION:
            raise Refusal(422, "Validation failed: Description is too long")
        return 201, self.set_status(self._commit(sha), **request.body, by=self.login)

    @route("GET commits/{ref}/statuses")
    def _list_statuses(self, request, ref):
        sha = self._commit(ref)
        return Listing([status for status in reversed(self.statuses) if status["sha"] == sha])

    @route("GET commits/{ref}/status")
    def _get_combined_status(self, request, ref):
        sha = self._commit(ref)
        latest = {s["context"].lower(): s for s in self.statuses if s["sha"] == sha}.values()
        states = {status["state"] for status in latest}
        passing = "success" if states == {"success"} else "pending"
        state = "failure" if states & {"error", "failure"} else passing
        beside = {"state": state, "sha": sha, "repository": described(REPOSITORY)}
        return Listing(list(latest), "statuses", beside)

    @route("GET commits/{ref}/check-runs")
    def _list_check_runs(self, request, ref):
        sha, query = self._commit(ref), request.query
        checks = [
            check
            for check in self.check_runs
            if check["head_sha"] == sha
            and query.get("check_name") in (None, check["name"])
            and query.get("status") in (None, check["status"])
        ]
        if query.get("filter", "latest") == "latest":
            checks = list({check["name"]: check for check in checks}.values())
        return Listing(checks[::-1], "check_runs")
