"""Tells whether an edit to a package's manifest touches how its tests run, or only what it is."""

import json
import re
import tomllib
from collections.abc import Callable
from typing import Any

PYTHON_PACKAGING = {"setuptools", "setuptools_scm", "poetry", "flit", "hatch", "uv", "maturin"}
NPM_PACKAGING = {
    *("name", "version", "description", "keywords", "author", "contributors", "license"),
    *("repository", "homepage", "bugs", "funding", "engines", "files", "bin", "sideEffects"),
    *("main", "module", "browser", "types", "exports", "imports", "overrides", "resolutions"),
    *("dependencies", "devDependencies", "peerDependencies", "optionalDependencies"),
}
CARGO_SETTING = re.compile(
    r"\b(?:(?:doc)?test|autotests|harness|default-members|required-features)\W*=[^,}\n]*"
)


def _pyproject(text: str) -> Any:
    tools = tomllib.loads(text).get("tool", {})
    return {name: table for name, table in tools.items() if name not in PYTHON_PACKAGING}


def _package_json(text: str) -> Any:
    return {k: v for k, v in json.loads(text or "{}").items() if k not in NPM_PACKAGING}


TEST_SETTINGS: dict[str, Callable[[str], Any]] = {
    "pyproject.toml": _pyproject,
    "package.json": _package_json,
    "Cargo.toml": CARGO_SETTING.findall,
}


def changes_test_settings(name: str, old: str, new: str) -> bool:
    """`name` is one of TEST_SETTINGS. A file that cannot be parsed may have changed anything."""
    try:
        return bool(TEST_SETTINGS[name](old) != TEST_SETTINGS[name](new))
    except (ValueError, AttributeError, RecursionError):
        return True
