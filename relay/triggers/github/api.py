"""A client of GitHub's REST API, for one repository."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime, timedelta
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any
from urllib.parse import quote

import httpx2

from relay import __version__
from relay.base.errors import NotFound, TryLater, Unavailable
from relay.base.settings import Settings
from relay.contracts.github import Post
from relay.contracts.repository import Access
from relay.contracts.values import clip
from relay.triggers.context import SystemJob
from relay.triggers.github import mentions, revalidation
from relay.triggers.github.pacing import Pace
from relay.workspace import tokens

PAGE = 100
SECONDS = 20


class RateLimited(TryLater):
    """The token has used up its quota, or sent requests too fast."""


class BadToken(Unavailable):
    """The token is missing, revoked, expired or mistyped."""

    def __init__(self, message: str, access: Access) -> None:
        super().__init__(message)
        self.access = access


class Forbidden(Unavailable):
    """The token is valid, and lacks a permission."""


class Renamed(Unavailable):
    """The repository has another name or owner."""


class Unprocessable(Unavailable):
    """GitHub understood the request, and did nothing."""


class GitHub:
    """A path is relative to the repository, such as `pulls/1`. Every read is conditional."""

    def __init__(self, client: httpx2.Client, access: Access, pace: Pace | None) -> None:
        self._client, self.access, self._pace = client, access, pace
        self._writers: dict[str, bool] = {}

    def call(self, method: str, path: str, body: Any = None, **query: str | int) -> Any:
        """Return the reply's JSON, or None if it is empty."""
        return self._json(self._read(method, path, json=body, params=query or None))

    def each(self, path: str, field: str | None = None, **query: str) -> Iterator[Any]:
        """Every entry of a list. `field` names the list where an object wraps it."""
        yield from self._entries(self._read("GET", path, params={"per_page": PAGE, **query}), field)

    def repository(self) -> Any:
        """Raises if it was renamed. GitHub then redirects reads, so nothing else would show it."""
        known = self.access.repo
        found = self.call("GET", f"{self.access.api_url}/repos/{known}")
        if (name := found["full_name"]).lower() != known.lower():
            raise Renamed(
                f"{known} is now {name}. Give `origin` or the workspace the new URL, and add "
                "each source and schedule for it again."
            )
        return found

    def can_write(self, login: str | None) -> bool:
        """Whether that account may push to the repository. A deleted one, None, may not."""
        if login and login not in self._writers:
            try:
                found = self.call("GET", f"collaborators/{quote(login, safe='')}/permission")
            except NotFound:
                self.repository()  # raises if it is the repository that is not found
                found = {"permission": "none"}
            self._writers[login] = found["permission"] in ("admin", "write")
        return self._writers.get(login or "", False)

    @cached_property
    def login(self) -> str | None:
        """The token's account. A GitHub App's installation token has none."""
        try:
            return str(self.call("GET", f"{self.access.api_url}/user")["login"])
        except Forbidden:
            return None

    def wrote(self, post: Post, marker: str = mentions.MARKER) -> bool:
        """Whether Relay wrote it: it holds `marker`, and is by the token's account or by an app."""
        if not (post.user and mentions.is_marked(post.body) and marker in (post.body or "")):
            return False
        return post.user.login == self.login if self.login else post.user.type == "Bot"

    def download_tail(self, path: str, size: int) -> str:
        """Return a download's last `size` bytes. The token follows no redirect to another host."""
        kept = b""
        with self._request("GET", path) as response:
            for chunk in response.iter_bytes():
                kept = (kept + chunk)[-size:]
        return kept.decode("utf-8-sig", "replace")

    def _entries(self, page: httpx2.Response, field: str | None) -> Iterator[Any]:
        while True:
            yield from self._json(page)[field] if field else self._json(page)
            if (link := page.links.get("next")) is None:
                return
            url, api = page.url.join(link["url"]), self._client.base_url
            if (url.scheme, url.netloc) != (api.scheme, api.netloc):
                raise Unavailable(
                    f"{self.access.api_url} says that a list goes on at {url.host}, "
                    "where the token is not sent. Check --api-url."
                )
            page = self._read("GET", str(url))

    def _json(self, response: httpx2.Response) -> Any:
        try:
            return response.json() if response.content else None
        except ValueError:
            raise TryLater(
                f"{self.access.api_url} answers with no JSON. Check --api-url."
            ) from None

    def _read(self, method: str, path: str, **content: Any) -> httpx2.Response:
        def send(headers: dict[str, str]) -> httpx2.Response:
            with self._request(method, path, headers=headers, **content) as response:
                response.read()
                return response

        if method != "GET":
            return send({})
        url = self._client.build_request(method, path, **content).url
        return revalidation.KEPT.get(str(url), send)

    @contextmanager
    def _request(self, method: str, path: str, **content: Any) -> Iterator[httpx2.Response]:
        if self._pace:
            if method != "GET":
                self._pace.await_write()
            if seconds := self._pace.paused_for():
                raise self._rate_limited("an earlier request was refused", seconds)
        try:
            with self._client.stream(
                method, path, follow_redirects=method == "GET", **content
            ) as response:
                if not (response.is_success or response.status_code == 304):
                    response.read()
                    raise self._failure(f"{method} {path}", response)
                yield response
        except httpx2.HTTPError as error:
            raise TryLater(f"{self.access.api_url} does not answer: {error!r}") from None

    def _failure(self, request: str, response: httpx2.Response) -> Exception:
        status, access = response.status_code, self.access
        said = f"GitHub answers {status} to {request} of {access.repo}: {clip(response.text, 300)}"
        token = access.token_name
        if (seconds := _limited_for(response)) is not None:
            if self._pace:
                self._pace.pause(seconds)
            return self._rate_limited(said, seconds)
        if status >= 500:
            return TryLater(said, _number(response, "retry-after"))
        if status == 401:
            return BadToken(f"GitHub {tokens.refusal(access.host, access.token_env)}", access)
        if status == 422:
            return Unprocessable(said)
        advice = f"{said} Check --repo, and what {token} may do."
        if status == 403:
            needs = response.headers.get("x-accepted-github-permissions")
            return Forbidden(f"{advice} It needs {clip(needs, 200)}." if needs else advice)
        return NotFound(advice) if status in (404, 410) else Unavailable(advice)

    def _rate_limited(self, said: str, seconds: float) -> RateLimited:
        until = f"{datetime.now(UTC) + timedelta(seconds=seconds):%H:%M} UTC"
        message = f"GitHub's rate limit holds back {self.access.token_name} until {until}: {said}"
        return RateLimited(message, seconds)


def _limited_for(response: httpx2.Response) -> float | None:
    """How long a rate limit lasts, in the order of GitHub's advice. None for another failure."""
    if response.status_code not in (403, 429):
        return None
    if (seconds := _number(response, "retry-after")) is not None:
        return seconds
    if _number(response, "x-ratelimit-remaining") == 0:
        reset = _number(response, "x-ratelimit-reset")
        return max(1, reset - _now(response)) if reset else 60
    return 60 if response.status_code == 429 or "rate limit" in response.text.lower() else None


def _now(response: httpx2.Response) -> float:
    """The time by GitHub's clock, from which this machine's may differ."""
    parts = parsedate_tz(response.headers.get("date", ""))
    return mktime_tz(parts) if parts else time.time()


def _number(response: httpx2.Response, header: str) -> int | None:
    return int(text) if (text := response.headers.get(header, "")).isdecimal() else None


def token_for(settings: Settings, access: Access) -> str:
    try:
        if access.token_env:
            return tokens.from_variable(settings, access.token_env)
        return tokens.from_gh(settings, access.host)
    except Unavailable as error:
        raise BadToken(str(error), access) from None


def connect(job: SystemJob, access: Access) -> AbstractContextManager[GitHub]:
    token = token_for(job.settings, access)
    job.engine.redactor.learn([token])
    return opened(access, token, Pace(job.engine.leases.redis, token))


@contextmanager
def opened(access: Access, token: str, pace: Pace | None = None) -> Iterator[GitHub]:
    """`connect`, outside a job."""
    headers = {
        "Accept": "application/vnd.github+json",
        "Authorization": f"Bearer {token}",
        "User-Agent": f"gpt-relay/{__version__}",
        "X-GitHub-Api-Version": "2022-11-28",
    }
    base_url = f"{access.api_url}/repos/{access.repo}/"
    with httpx2.Client(base_url=base_url, headers=headers, timeout=SECONDS) as client:
        yield GitHub(client, access, pace)
