"""A stand-in for GitHub's REST API, after its documentation, and signed deliveries."""

import hmac
import http.client
import json
import re
import threading
import uuid
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.things import git

SECRET, TOKEN = "dummy-webhook-secret", "dummy-github-token"
VARIABLES = {"HOOK_SECRET": SECRET, "HUB_TOKEN": TOKEN}
REPOSITORY, FORK = {"id": 1, "full_name": "acme/shop"}, {"id": 2, "full_name": "other/shop"}
LOG = (
    "\ufeff2026-01-05T10:00:00.0000000Z \x1b[31mvalue.txt says old\x1b[0m $(touch pwned)\r\n"
    "2026-01-05T10:00:01.0000000Z ##[error]Process completed with exit code 1.\r\n"
    + "2026-01-05T10:00:02.0000000Z Post job cleanup.\r\n"
    * 1000
)


class Handler(BaseHTTPRequestHandler):
    def handle_one(self):
        url, hub = urlsplit(self.path), self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "null")
        status, document, headers = 404, {"message": "Not Found"}, {}
        if hub is hub.main.storage:
            hub.main.sent_to_storage.append(self.headers["authorization"])
            status, document = 200, LOG
        elif self.headers["authorization"] != f"Bearer {TOKEN}":
            status, document = 401, {"message": "Bad credentials"}
        elif url.path.startswith("/repos/acme/shop/"):
            request = f"{self.command} {url.path.removeprefix('/repos/acme/shop/')}"
            status, document, *more = hub.answer(request, dict(parse_qsl(url.query)), body)
            headers = more[0] if more else {}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((document if isinstance(document, str) else json.dumps(document)).encode())

    do_GET = do_POST = do_PATCH = handle_one

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, main=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.main, self.url = main or self, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class GitHub(Server):
    """`origin` is the repository. `mishaps` maps a request to the answer that it gets once."""

    def __init__(self, origin):
        super().__init__()
        self.origin, self.storage, self.sent_to_storage = origin, Server(self), []
        self.pulls, self.reviews, self.mishaps, self.lost_answers = {}, [], {}, set()

    def close(self):
        self.storage.close()
        super().close()

    def answer(self, request, query, body):
        if mishap := self.mishaps.pop(request, None):
            return mishap
        answer = self._route(request, query, body)
        if request in self.lost_answers:
            self.lost_answers.remove(request)
            return 502, {"message": "Server Error"}
        return answer

    def _route(self, request, query, body):
        number = int(found[0]) if (found := re.search(r"\d+", request)) else None
        match re.sub(r"\d+", "N", request):
            case "GET actions/runs/N/jobs":
                jobs = [{"id": n, "name": f"job {n}", "conclusion": "success"} for n in range(120)]
                jobs[110]["conclusion"] = "failure"
                return 200, {"total_count": len(jobs), "jobs": _page(jobs, query)}
            case "GET actions/jobs/N/logs":
                return 302, "", {"Location": f"{self.storage.url}/log"}
            case "GET pulls":
                return 200, _page(self._open(query["head"].removeprefix("acme:")), query)
            case "POST pulls" if self._open(body["head"]):
                return 422, {"errors": [{"message": "A pull request already exists for acme."}]}
            case "POST pulls":
                return 201, self.open_pull(**body)
            case "PATCH pulls/N":
                self.pulls[number] |= body
                return 200, self.pulls[number]
            case "GET pulls/N":
                return 200, self.pulls[number]
            case "GET pulls/N/reviews":
                return 200, _page(self.reviews, query)
            case "POST pulls/N/reviews":
                lines = self._commentable(self.pulls[number])
                if any((c["path"], c["line"]) not in lines for c in body["comments"]):
                    return 422, {"errors": ["Line could not be resolved"]}
                self.reviews.append(body)
                return 200, {"id": len(self.reviews)}
        return 404, {"message": "Not Found"}

    def open_pull(self, head, base="main", number=None, repo=REPOSITORY, **more):
        """With the `number` of an open one, this is a push to it."""
        number = number or len(self.pulls) + 1
        git(self.origin, "update-ref", f"refs/pull/{number}/head", head)
        self.pulls[number] = {
            "number": number,
            "html_url": f"https://github.example/pull/{number}",
            "state": "open",
            "head": {"ref": head, "sha": git(self.origin, "rev-parse", head), "repo": repo},
            "base": {"ref": base, "sha": git(self.origin, "rev-parse", base), "repo": REPOSITORY},
            **more,
        }
        return self.pulls[number]

    def _open(self, head):
        return [p for p in self.pulls.values() if p["state"] == "open" and p["head"]["ref"] == head]

    def _commentable(self, pull):
        lines, change = set(), f"{pull['base']['sha']}...{pull['head']['sha']}"
        for path in git(self.origin, "diff", "--name-only", change).split("\n"):
            diff = git(self.origin, "diff", change, "--", path)
            for start, count in re.findall(r"^@@ \S+ \+(\d+),?(\d*)", diff, re.MULTILINE):
                lines |= {(path, int(start) + n) for n in range(int(count or 1))}
        return lines


def _page(entries, query):
    size, page = int(query.get("per_page", 30)), int(query.get("page", 1))
    return entries[(page - 1) * size : page * size]


def ci_failure(commit, repo=REPOSITORY, **more):
    run = {"id": 7, "name": "Tests", "path": ".github/workflows/ci.yml", "conclusion": "failure"}
    run |= {"head_branch": "main", "head_sha": commit, "head_repository": repo, **more}
    return "workflow_run", {"action": "completed", "workflow_run": run, "repository": REPOSITORY}


def pull_event(pull, action="opened"):
    return "pull_request", {"action": action, "pull_request": pull, "repository": REPOSITORY}


def signed(event, payload, delivery=None, secret=SECRET, form=False):
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    body = urlencode({"payload": body}).encode() if form else body
    return body, {
        "Content-Type": f"application/{'x-www-form-urlencoded' if form else 'json'}",
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": delivery or str(uuid.uuid4()),
        "X-Hub-Signature-256": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}",
    }


def post(port, body, headers, source="hub", method="POST"):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, f"/webhooks/github/{source}", body, headers)
        with connection.getresponse() as response:
            return response.status, json.load(response)
