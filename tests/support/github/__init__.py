"""A stand-in for GitHub, checked against GitHub's published OpenAPI description."""

from tests.support.github.actions import LOG, Actions
from tests.support.github.comments import Comments
from tests.support.github.issues import Issues
from tests.support.github.pulls import Pulls
from tests.support.github.repository import COLLEAGUE, FORK, OWNER, REPOSITORY, STRANGER
from tests.support.github.reviews import Reviews
from tests.support.github.server import TOKEN, Server
from tests.support.github.statuses import Statuses
from tests.support.github.webhooks import SECRET, ci_failure, post, pull_event, signed

__all__ = [
    "COLLEAGUE",
    "FORK",
    "LOG",
    "OWNER",
    "REPOSITORY",
    "SECRET",
    "STRANGER",
    "TOKEN",
    "VARIABLES",
    "GitHub",
    "ci_failure",
    "post",
    "pull_event",
    "signed",
]
VARIABLES = {"HOOK_SECRET": SECRET, "HUB_TOKEN": TOKEN}


class GitHub(Server, Actions, Statuses, Reviews, Pulls, Comments, Issues):
    """Serves acme/shop, whose Git repository is `origin`. `close` raises any violation."""
