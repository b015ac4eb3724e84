"""Guesses a project's checks from its files, for `relay init`."""

import re
from pathlib import Path

from relay.base import documents

NODE_MANAGERS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun run",
    "bun.lockb": "bun run",
}
PYTEST_CONFIGURATION = ("pyproject.toml", "setup.cfg", "tox.ini", "requirements-dev.txt")
BY_MANIFEST = {"go.mod": "go test ./...", "Cargo.toml": "cargo test --offline"}


def checks(root: Path) -> list[str]:
    found = [*_python(root), *_node(root)]
    found += [command for name, command in BY_MANIFEST.items() if (root / name).is_file()]
    targets = re.findall(r"^(test|check) *:", _text(root / "Makefile"), re.MULTILINE)
    return found or [f"make {target}" for target in sorted(targets)[-1:]]


def _python(root: Path) -> list[str]:
    folders = [name for name in ("tests", "test") if any((root / name).glob("**/*.py"))]
    if not folders and not any(root.glob("test_*.py")) and not (root / "conftest.py").exists():
        return []
    python = "python" if (root / ".venv").is_dir() else "python3"
    signs = (root / ".venv/bin/pytest", root / "pytest.ini", root / "conftest.py")
    mentioned = any("pytest" in _text(root / name) for name in PYTEST_CONFIGURATION)
    if mentioned or any(sign.exists() for sign in signs):
        return [f"{python} -m pytest -q"]
    return [f"{python} -m unittest discover" + (f" -s {folders[0]}" if folders else "")]


def _node(root: Path) -> list[str]:
    if not (manifest := root / "package.json").is_file():
        return []
    match documents.parse_json(documents.read(manifest), str(manifest)):
        case {"scripts": {"test": str(script)}} if "no test specified" not in script:
            managers = [name for lock, name in NODE_MANAGERS.items() if (root / lock).exists()]
            return [f"{managers[0] if managers else 'npm'} test"]
    return []


def _text(file: Path) -> str:
    return file.read_text(errors="replace") if file.is_file() else ""
