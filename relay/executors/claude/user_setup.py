"""What Claude Code takes from the user's and the project's setup. The rest stays behind."""

import json
import os
import re
from pathlib import Path
from typing import Any

from relay.executors.access import Access
from relay.executors.claude import EFFORT_VARIABLE, MODEL_VARIABLES
from relay.executors.claude.provider import parse_settings, refuse_other_provider
from relay.executors.user_setup import Carrier, UserSetup, pick

MODEL_KEYS = (
    *("model", "effortLevel", "maxEffortLevel", "modelSettings", "alwaysThinkingEnabled"),
    *("autoCompactEnabled", "autoCompactWindow"),
)
INSTRUCTION_KEYS = (
    *("language", "outputStyle", "claudeMdExcludes", "skillOverrides"),
    *("attribution", "includeCoAuthoredBy", "includeGitInstructions"),
)
FOLDERS = ("skills", "commands", "agents", "output-styles")
PROJECT_SETTINGS = ("settings.json", "settings.local.json")
PROJECT = "project"
"""The folder, in the agent's state, that stands in for the project's own `.claude`."""
CODE = re.compile(r"^ *```.*?^ *```|`[^`\n]*`", re.DOTALL | re.MULTILINE)
IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s\\#\0])+)")
IMPORT_DEPTH = 5


def carry(user: UserSetup, access: Access, carrier: Carrier) -> dict[str, str]:
    """Copy the user's settings, instructions and skills. Returns variables for the program.

    A reviewer gets only the settings of the model.
    """
    own, variables = (
        carrier.settings(user.folder / "settings.json", parse_settings),
        dict(user.variables),
    )
    settings = _allowed(own, carrier)
    carrier.write(carrier.view.state / "settings.json", json.dumps(settings))
    if not carrier.assignment.read_only:
        _copy_own_files(user, carrier)
        _stand_in_for_project(access, carrier)
    return pick(variables, _variables(carrier))


def _allowed(settings: dict[str, Any], carrier: Carrier) -> dict[str, Any]:
    model = {**pick(settings, MODEL_KEYS), "env": pick(settings.get("env"), _variables(carrier))}
    if carrier.assignment.read_only:
        return model
    denials = pick(settings.get("permissions"), ["deny"])
    return {**model, **pick(settings, INSTRUCTION_KEYS), "permissions": denials}


def _variables(carrier: Carrier) -> set[str]:
    """The variable for effort would outrank the task's `--effort`."""
    return {*MODEL_VARIABLES} - {EFFORT_VARIABLE if carrier.assignment.effort else None}


def _copy_own_files(user: UserSetup, carrier: Carrier) -> None:
    """They go where they are in the user's home, since imports and skills name paths there."""
    for file in (Path.home() / ".claude.json", user.folder / ".claude.json"):
        carrier.withhold(file)
    place = carrier.view.home / ".claude"
    for name in ("CLAUDE.md", "rules", *FOLDERS):
        copy = carrier.copy if name == "CLAUDE.md" else carrier.copy_each
        if files := copy(user.folder / name, place / name):
            carrier.link(carrier.view.state / name, place / name)
        if name not in FOLDERS:
            _copy_imports({place / f.relative_to(user.folder): f for f in files}, carrier)


def _copy_imports(files: dict[Path, Path], carrier: Carrier) -> None:
    """Copy what these files name with `@path`. `files` maps each one's place to its source.

    Only the user's own files get here: a repository's could name any file of the machine.
    """
    seen = set(files)
    for _ in range(IMPORT_DEPTH):
        named = dict(pair for item in files.items() for pair in _imports(*item, carrier.view.home))
        files = {
            place: source
            for place, source in named.items()
            if place not in seen and os.path.isfile(source) and carrier.copy(source, place)
        }
        seen.update(named)


def _imports(place: Path, source: Path, home: Path) -> list[tuple[Path, Path]]:
    """The place and the source of each import. A relative one is beside the target of a link."""
    text = CODE.sub("", source.read_text("utf-8-sig", errors="replace"))
    paths = [path.replace("\\ ", " ") for path in IMPORT.findall(text)]
    return [
        (home / path[2:], Path.home() / path[2:])
        if path.startswith("~/")
        else (Path(os.path.normpath(place.parent / path)), source.resolve().parent / path)
        for path in paths
    ]


def _stand_in_for_project(access: Access, carrier: Carrier) -> None:
    """Build a `.claude` with the project's skills, but none of the settings that run programs."""
    project, place = carrier.project, carrier.view.state / PROJECT / ".claude"
    for name in PROJECT_SETTINGS:
        settings = carrier.settings(project.find(f".claude/{name}"), parse_settings)
        refuse_other_provider(settings, f"The project's .claude/{name}", access)
        carrier.write(place / name, json.dumps(_allowed(settings, carrier)))
    for name in FOLDERS:
        folder = f".claude/{name}"
        carrier.copy_from_project(folder, place / name)
        for entry in project.entries_in_copy(folder):
            carrier.link(place / name / entry, carrier.view.workdir / folder / entry)
