"""Overrides those of the user's Git settings that must not change what Relay computes or sends."""

from collections.abc import Mapping
from dataclasses import replace

from relay.workspace.git import Git

DIFF_DEFAULTS = {
    "core.quotePath": "false",
    "diff.algorithm": "myers",
    "diff.autoRefreshIndex": "true",
    "diff.context": "3",
    "diff.ignoreSubmodules": "untracked",
    "diff.indentHeuristic": "true",
    "diff.interHunkContext": "0",
    "diff.orderFile": "/dev/null",
    "diff.relative": "false",
    "diff.renameLimit": "5000",
    "diff.submodule": "short",
    "diff.suppressBlankEmpty": "false",
    "log.follow": "false",
    "log.showSignature": "false",
}
DIFF_VARIABLES = {
    "GIT_DIFF_OPTS",
    *(f"GIT_{kind}_PATHSPECS" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")),
}


def overriding(git: Git, settings: Mapping[str, str]) -> Git:
    """Git with settings that outrank all others. Anyone on the machine can read them."""
    options = (part for key, value in settings.items() for part in ("-c", f"{key}={value}"))
    return replace(git, options=(*git.options, *options))


def for_diffs(git: Git) -> Git:
    """Git whose `diff` and `log` give the same for every user."""
    variables = {name: value for name, value in git.variables.items() if name not in DIFF_VARIABLES}
    return overriding(replace(git, variables=variables), DIFF_DEFAULTS)


def is_on(git: Git, key: str) -> bool:
    return git.text("config", "--type=bool-or-str", "--default=false", key) == "true"
