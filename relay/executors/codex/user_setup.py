"""What Codex takes from the user's own setup. Whatever is not listed here stays behind."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from relay.base.documents import parse_toml
from relay.base.errors import Unavailable
from relay.executors.codex import PROFILE_VARIABLE
from relay.executors.user_setup import Carrier, UserSetup, pick

MODEL_KEYS = (
    *("model", "model_context_window", "model_auto_compact_token_limit"),
    *("model_reasoning_effort", "model_reasoning_summary", "model_verbosity", "service_tier"),
    "tool_output_token_limit",
)
INSTRUCTION_KEYS = ("personality", "developer_instructions", "compact_prompt")
SKILL_KEYS = ("config", "bundled", "include_instructions")
INSTRUCTION_FILES = ("AGENTS.md", "AGENTS.override.md")
SKILL_FOLDERS = (".codex/skills", ".agents/skills")


def carry(user: UserSetup, carrier: Carrier) -> dict[str, Any]:
    """Copy the user's instructions and skills, and return their settings for `thread/start`.

    A reviewer gets only the settings of the model.
    """
    own = with_profile(user, lambda file: carrier.settings(file, parse_toml))
    settings = pick(own, MODEL_KEYS)
    if carrier.assignment.read_only:
        return {**settings, "skills": {"include_instructions": False}}
    _copy_files(user, carrier)
    if isinstance(name := own.get("model_instructions_file"), str):
        place = carrier.view.state / "instructions.md"
        if carrier.copy(user.folder / os.path.expanduser(name), place):
            settings["model_instructions_file"] = str(place)
    return {
        **settings,
        **pick(own, INSTRUCTION_KEYS),
        "skills": pick(own.get("skills"), SKILL_KEYS),
        **_of_trusted_project(own, carrier),
    }


def with_profile(user: UserSetup, read: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
    """A profile is a file of its own, or, for older releases of Codex, a table in config.toml."""
    base = read(user.folder / "config.toml")
    if not (name := str(user.variables.get(PROFILE_VARIABLE) or base.get("profile") or "")):
        return base
    file = user.folder / f"{name}.config.toml"
    if re.fullmatch(r"[\w.-]+", name) and os.path.isfile(file):
        return _merged(base, read(file))
    if isinstance(table := pick(base.get("profiles"), [name]).get(name), dict):
        return _merged(base, table)
    raise Unavailable(
        f"Codex has no profile `{name}` on this runner. Write {file}, or name another in "
        f"{PROFILE_VARIABLE}."
    )


def _merged(base: dict[str, Any], overlay: dict[str, Any]) -> dict[str, Any]:
    """As in Codex, a table that both have is merged key by key."""
    tables = (k for k in overlay if isinstance(overlay[k], dict) and isinstance(base.get(k), dict))
    return {**base, **overlay, **{key: _merged(base[key], overlay[key]) for key in tables}}


def _copy_files(user: UserSetup, carrier: Carrier) -> None:
    """Skills go where they are in the user's home, as their text may name their own scripts."""
    home, state = carrier.view.home, carrier.view.state
    for name in INSTRUCTION_FILES:
        carrier.copy(user.folder / name, state / name)
    if carrier.copy_each(user.folder / "skills", home / ".codex/skills"):
        carrier.link(state / "skills", home / ".codex/skills")
    carrier.copy_each(Path.home() / ".agents/skills", home / ".agents/skills")
    for name in SKILL_FOLDERS:  # Codex finds those in the copy by itself
        carrier.copy_from_project(name, home / ".agents/skills/project")


def _of_trusted_project(own: dict[str, Any], carrier: Carrier) -> dict[str, Any]:
    """Like Codex, heed a project's config.toml only if the user has marked the project trusted."""
    root = str(carrier.assignment.sandbox_spec.workspace)
    marked = pick(own.get("projects"), [root]).get(root)
    if pick(marked, ["trust_level"]) != {"trust_level": "trusted"}:
        return {}
    settings = carrier.settings(carrier.project.find(".codex/config.toml"), parse_toml)
    return pick(settings, (*MODEL_KEYS, *INSTRUCTION_KEYS))
