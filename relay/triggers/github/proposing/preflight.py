"""Refuses a task, before any work is spent, if its pull request could not be opened."""

from relay.base.errors import Refused, Unavailable
from relay.base.settings import Settings
from relay.contracts.repository import Access
from relay.triggers.github import api


def check(access: Access, settings: Settings) -> None:
    """There must be a token, and its account must be able to push to the repository."""
    try:
        token = api.token_for(settings, access)
    except Unavailable as error:
        if access.token_env:
            raise
        name = "GH_TOKEN" if access.api_url.startswith("https://api.") else "GH_ENTERPRISE_TOKEN"
        raise Unavailable(
            f"A pull request needs a token for {access.host}. Set {name}, or log in with "
            f"`gh auth login`. {str(error).partition('. ')[0]}."
        ) from None
    with api.opened(access, token) as github:
        found = github.repository()
        if found.get("archived"):
            raise Refused(f"{access.repo} is archived, so it takes no pull request.")
        # For an app's token, GitHub shows no permission here.
        if found.get("permissions", {}).get("push") is False and github.login:
            raise Refused(
                f"{github.login} cannot push to {access.repo}, where the pull request's branch "
                "would go. Log in as someone who can, or work in a fork."
            )
