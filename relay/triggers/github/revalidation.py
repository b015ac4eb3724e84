"""Keeps GitHub's recent replies, so that asking again is a conditional request, free of quota."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import httpx2

from relay.base import limits

Send = Callable[[dict[str, str]], httpx2.Response]
"""Makes the request with these further headers, and reads its reply."""


@dataclass(frozen=True)
class Reply:
    headers: dict[str, str]
    content: bytes


class Replies:
    """All tokens share them, as GitHub checks each request. The least recently used go first."""

    def __init__(self, capacity: int = limits.GITHUB_REPLIES) -> None:
        self._kept = OrderedDict[str, Reply]()
        self._room, self._lock = capacity, threading.Lock()

    def get(self, url: str, send: Send) -> httpx2.Response:
        kept = self._take(url)
        response = send({"If-None-Match": kept.headers["etag"]} if kept else {})
        if kept and response.status_code == 304:
            self._keep(url, kept)
            return httpx2.Response(
                200, headers=kept.headers, content=kept.content, request=response.request
            )
        if "etag" in (headers := response.headers) and not _may_gain_a_page(response):
            needed = {name: headers[name] for name in ("etag", "link") if name in headers}
            self._keep(url, Reply(needed, response.content))
        return response

    def _take(self, url: str) -> Reply | None:
        with self._lock:
            kept = self._kept.pop(url, None)
            self._room += len(kept.content) if kept else 0
            return kept

    def _keep(self, url: str, reply: Reply) -> None:
        with self._lock:
            if url not in self._kept:
                self._kept[url] = reply
                self._room -= len(reply.content)
            while self._room < 0:
                self._room += len(self._kept.popitem(last=False)[1].content)


def _may_gain_a_page(response: httpx2.Response) -> bool:
    """A full last page keeps its ETag when the list grows, and a 304 names no next page."""
    size = response.url.params.get("per_page")
    if size is None or "next" in response.links:
        return False
    try:
        return isinstance(entries := response.json(), list) and len(entries) >= int(size)
    except ValueError:
        return True


KEPT = Replies()
