"""Signs and sends webhooks. The payloads here are bare; `GitHub.webhooks` gives whole ones."""

import hmac
import http.client
import json
import uuid
from contextlib import closing
from urllib.parse import urlencode

from tests.support.github.repository import REPOSITORY

SECRET = "dummy-webhook-secret"
RUN_ID = 7


def ci_failure(commit, repo=REPOSITORY, **more):
    run = {"id": RUN_ID, "name": "Tests", "path": ".github/workflows/ci.yml"}
    run |= {"conclusion": "failure", "head_branch": "main", "head_sha": commit}
    run |= {"head_repository": repo, **more}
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
