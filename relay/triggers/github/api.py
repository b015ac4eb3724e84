"""The few calls that Relay makes to GitHub's REST API, all within one repository."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import httpx2

from relay import __version__
from relay.base.errors import NotFound, TryLater, Unavailable
from relay.contracts.sources import Rules
from relay.contracts.values import clip
from relay.triggers.context import SystemJob

PAGE = 100
SECONDS = 20


class Unprocessable(Unavailable):
    """GitHub understood the request, and did nothing."""


class GitHub:
    def __init__(self, client: httpx2.Client, rules: Rules) -> None:
        self._client, self._rules = client, rules

    @cached_property
    def login(self) -> str | None:
        """The token's user. None for an app's token, which GitHub refuses this route."""
        try:
            return str(self.call("GET", f"{self._rules.api_url}/user")["login"])
        except Unavailable as error:
            if "not accessible by integration" in str(error):
                return None
            raise

    def call(self, method: str, path: str, body: Any = None, **query: str | int) -> Any:
        with self._request(method, path, json=body, params=query) as response:
            response.read()
            return response.json()

    def each(self, path: str, field: str | None = None, **query: str) -> Iterator[Any]:
        """Every entry of a list. `field` names the list where an object wraps it."""
        for page in itertools.count(1):
            document = self.call("GET", path, per_page=PAGE, page=page, **query)
            yield from (entries := document[field] if field else document)
            if len(entries) < PAGE:
                return

    def download_tail(self, path: str, size: int) -> str:
        """Return a download's last `size` bytes. The token follows no redirect to another host."""
        kept = b""
        with self._request("GET", path) as response:
            for chunk in response.iter_bytes():
                kept = (kept + chunk)[-size:]
        return kept.decode("utf-8-sig", "replace")

    @contextmanager
    def _request(self, method: str, path: str, **content: Any) -> Iterator[httpx2.Response]:
        try:
            with self._client.stream(
                method, path, follow_redirects=method == "GET", **content
            ) as response:
                if not response.is_success:
                    response.read()
                    raise self._failure(f"{method} {path}", response)
                yield response
        except httpx2.HTTPError as error:
            raise TryLater(f"{self._rules.api_url} does not answer: {error!r}") from None

    def _failure(self, request: str, response: httpx2.Response) -> Exception:
        status, headers, rules = response.status_code, response.headers, self._rules
        said = f"GitHub answers {status} to {request} of {rules.repo}: {clip(response.text, 300)}"
        if headers.get("retry-after", "").isdecimal():
            return TryLater(said, int(headers["retry-after"]))
        if headers.get("x-ratelimit-remaining") == "0":
            return TryLater(said, int(headers.get("x-ratelimit-reset", 0)) - time.time())
        if status >= 500 or status == 429 or (status == 403 and "rate limit" in response.text):
            return TryLater(said, 60 if status < 500 else None)
        if status == 422:
            return Unprocessable(said)
        advice = f"{said} Check --repo, and what the token in {rules.token_env} may do."
        return NotFound(advice) if status in (404, 410) else Unavailable(advice)


@contextmanager
def connect(job: SystemJob, rules: Rules) -> Iterator[GitHub]:
    token = job.settings.environment().get(rules.token_env, "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise Unavailable(
            f"{rules.token_env} holds no token. Set it for the control worker, or for `relay up`."
        )
    job.engine.redactor.learn([token])
    headers = {
        "Accept": "application/vnd.github+json",
        "Authorization": f"Bearer {token}",
        "User-Agent": f"gpt-relay/{__version__}",
        "X-GitHub-Api-Version": "2022-11-28",
    }
    base_url = f"{rules.api_url}/repos/{rules.repo}/"
    with httpx2.Client(base_url=base_url, headers=headers, timeout=SECONDS) as client:
        yield GitHub(client, rules)
