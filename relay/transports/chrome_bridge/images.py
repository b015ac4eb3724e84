"""Downloads the images of an answer, from OpenAI's file hosts alone."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import httpx2

from relay.base import limits

HOSTS = ("oaiusercontent.com", "files.openai.com")
MAX_IMAGES = 4
MAX_BYTES = 25 * limits.MIB
TIMEOUT_SECONDS = 10


def download(
    urls: Sequence[str],
    folder: Path,
    run_id: str,
    check: Callable[[], None],
    transport: httpx2.BaseTransport | None = None,
) -> list[Path]:
    """Save the images, skipping other hosts and oversized files. `check` raises to stop early."""
    paths = []
    with httpx2.Client(transport=transport, timeout=TIMEOUT_SECONDS, trust_env=False) as client:
        for url in list(filter(_allowed, urls))[:MAX_IMAGES]:
            if data := _fetch(client, url, check):
                path = folder / f"{run_id}-{hashlib.sha256(url.encode()).hexdigest()[:12]}.png"
                path.write_bytes(data)
                paths.append(path)
    return paths


def _allowed(url: str) -> bool:
    try:
        parts = httpx2.URL(url)
        host = f".{parts.host}"
    except (httpx2.InvalidURL, UnicodeError):
        return False
    return parts.scheme == "https" and host.endswith(tuple(f".{name}" for name in HOSTS))


def _fetch(client: httpx2.Client, url: str, check: Callable[[], None]) -> bytes | None:
    check()
    data = bytearray()
    try:
        with client.stream("GET", url, follow_redirects=False) as response:
            kind = response.headers.get("content-type", "").lower()
            if response.status_code != 200 or not kind.startswith("image/"):
                return None
            for chunk in response.iter_bytes():
                check()
                data += chunk
                if len(data) > MAX_BYTES:
                    return None
    except httpx2.HTTPError:
        return None
    return bytes(data)
