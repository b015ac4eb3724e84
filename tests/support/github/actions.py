"""Runs of GitHub Actions, their jobs and their logs."""

import zlib

from tests.support.github.pulls import Pulls
from tests.support.github.repository import COLLEAGUE, REPOSITORY, described, user
from tests.support.github.routing import Listing, Refusal, action, found, route
from tests.support.github.statuses import Statuses
from tests.support.github.webhooks import RUN_ID

LOG = (
    "\ufeff2026-01-05T10:00:00.0000000Z \x1b[31mvalue.txt says old\x1b[0m $(touch pwned)\r\n"
    "2026-01-05T10:00:01.0000000Z ##[error]Process completed with exit code 1.\r\n"
    + "2026-01-05T10:00:02.0000000Z Post job cleanup.\r\n"
    * 1000
)


class Actions(Statuses, Pulls):
    """`runs` and `jobs` are by a run's id, and `logs` by a job's. A log of None has expired."""

    def __init__(self, origin):
        super().__init__(origin)
        self.workflows, self.runs, self.logs = {}, {}, {110: LOG}
        # The run that `ci_failure` reports has its failed job on a second page.
        jobs = [{"id": n, "name": f"job {n}", "conclusion": "success"} for n in range(120)]
        jobs[110]["conclusion"] = "failure"
        self.jobs = {RUN_ID: jobs}

    @action
    def run_ci(self, branch, conclusion="failure", log=LOG, repo=REPOSITORY, **more):
        """A run on the tip of `branch`, or on `head_sha`. With no `conclusion` it is under way."""
        sha = more.pop("head_sha", None) or self.branches()[branch]
        pulls = self._matching(head=f"acme:{branch}") if repo == REPOSITORY else []
        fields = {
            "name": "Tests",
            "path": ".github/workflows/ci.yml",
            "workflow_id": zlib.crc32(more.get("path", "").encode()) + 1,
            "event": "pull_request" if pulls or repo != REPOSITORY else "push",
            "head_branch": branch,
            "head_sha": sha,
            "head_repository": described(repo),
            "repository": described(REPOSITORY),
            "actor": user(COLLEAGUE),
            "pull_requests": pulls,
            "run_number": len(self.runs) + 1,
            "run_attempt": 0,
        }
        run = self._new(COLLEAGUE, **fields | more)
        run["html_url"] = self._web(f"actions/runs/{run['id']}")
        self.runs[run["id"]] = run
        self.workflows.setdefault(run["workflow_id"], {"name": run["name"], "path": run["path"]})
        return self.rerun_ci(run["id"], conclusion, log)

    @action
    def rerun_ci(self, run_id, conclusion="failure", log=LOG):
        """Another attempt, which keeps the run's id and its place in the list."""
        run = self.runs[run_id]
        self._change(run, run_attempt=run["run_attempt"] + 1, status="in_progress", conclusion=None)
        self.jobs[run_id] = []
        return self.finish_ci(run_id, conclusion, log) if conclusion else run

    @action
    def finish_ci(self, run_id, conclusion="failure", log=LOG):
        """End the run. Its one job is also a check run, with the same id."""
        run = self._change(self.runs[run_id], status="completed", conclusion=conclusion)
        actions = {"app": {"slug": "github-actions"}, "branch": run["head_branch"]}
        check = self.check_run(run["head_sha"], conclusion, "test", **actions)
        check["html_url"] = f"{run['html_url']}/job/{check['id']}"
        self.jobs[run_id], self.logs[check["id"]] = [check | {"run_id": run_id}], log
        workflow = self._get_workflow(None, run["workflow_id"])
        self._announce("workflow_run", "completed", COLLEAGUE, workflow_run=run, workflow=workflow)
        return run

    @route("GET actions/workflows/{workflow_id}")
    def _get_workflow(self, request, workflow_id):
        """A workflow has the name of its first run, unless `workflows` says otherwise."""
        return found(self.workflows, int(workflow_id)) | {"id": int(workflow_id)}

    @route("GET actions/runs")
    def _list_runs(self, request):
        query = request.query
        assert "created" not in query, "The stand-in cannot filter by `created`."
        runs = [
            run | {"pull_requests": []} if query.get("exclude_pull_requests") else run
            for run in reversed(self.runs.values())
            if query.get("status", run["status"]) in (run["status"], run["conclusion"])
            and query.get("branch") in (None, run["head_branch"])
            and all(query.get(key) in (None, run[key]) for key in ("head_sha", "event"))
        ]
        return Listing(runs, "workflow_runs")

    @route("GET actions/runs/{run_id}")
    def _get_run(self, request, run_id):
        return found(self.runs, run_id)

    @route("GET actions/runs/{run_id}/jobs")
    def _list_jobs(self, request, run_id):
        return Listing(found(self.jobs, run_id), "jobs")

    @route("GET actions/jobs/{job_id}/logs")
    def _get_log(self, request, job_id):
        if found(self.logs, job_id) is None:
            raise Refusal(404, "Not Found")
        return 302, None, {"Location": f"{self.storage.url}/{job_id}"}
