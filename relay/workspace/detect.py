"""Guesses a project's checks from its files, for `relay init` and `relay prove`."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from relay.base import documents

NODE_MANAGERS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun run",
    "bun.lockb": "bun run",
}
# Each program's configuration file, and its command.
NODE_LINTERS = {
    "eslint": ("*eslint[.r]c*", "eslint ."),
    "biome": ("biome.json*", "biome lint"),
}
NODE_TYPE_CHECKERS = {"tsc": ("tsconfig.json", "tsc --noEmit")}
PYTHON_CONFIGURATION = ("pyproject.toml", "setup.cfg", "tox.ini")
PYTEST_CONFIGURATION = (*PYTHON_CONFIGURATION, "requirements-dev.txt")
BY_MANIFEST = {"go.mod": "go test ./...", "Cargo.toml": "cargo test --offline"}
GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
VIRTUALENVS = (".venv", "venv")
TYPE_SCRIPTS = ("typecheck", "type-check", "check-types", "check:types", "test:types", "types")
# A check must not mend what it finds, nor wait for edits.
NOT_A_CHECK = re.compile(r"(?<!\S)(--(fix|write|apply|watch)\b|-w\b)")


def checks(root: Path, virtualenv: Path | None = None) -> list[str]:
    """`virtualenv` is where the project's would be, if not in `root`."""
    found = [*_python(root, virtualenv or root / ".venv"), *_node(root), *_java(root)]
    found += [command for name, command in BY_MANIFEST.items() if (root / name).is_file()]
    targets = re.findall(r"^(test|check) *:", _text(root / "Makefile"), re.MULTILINE)
    return found or [f"make {target}" for target in sorted(targets)[-1:]]


def linters(root: Path, virtualenv: Path) -> list[str]:
    """The linters and type checkers that the project configures and that are installed."""
    found = [*_python_linters(root, virtualenv), *_node_linters(root)]
    if (root / "go.mod").is_file():
        configured = any(root.glob(".golangci.*")) and shutil.which("golangci-lint")
        found.append("golangci-lint run" if configured else "go vet ./...")
    if (root / "Cargo.toml").is_file() and shutil.which("cargo-clippy"):
        found.append("cargo clippy --offline")
    targets = re.findall(r"^(lint|typecheck) *:", _text(root / "Makefile"), re.MULTILINE)
    return found or [f"make {target}" for target in dict.fromkeys(targets)]


def is_script(linter: str) -> bool:
    """Whether the project says what this command does."""
    return bool(re.match(r"make |\w+ run \w", linter))


def build(root: Path) -> str | None:
    """The command that makes what a project's tests may import."""
    return f"{_run_script(root)} build" if "build" in _scripts(root) else None


def virtualenv(root: Path) -> Path:
    """The project's virtualenv, or where it would be."""
    found = (root / name for name in VIRTUALENVS if (root / name / "pyvenv.cfg").is_file())
    return next(found, root / ".venv")


def reports(root: Path) -> list[str]:
    """The JUnit XML that the detected checks write unasked."""
    if (root / "pom.xml").is_file():
        return ["**/target/surefire-reports/TEST-*.xml"]
    return ["**/build/test-results/**/TEST-*.xml"] if _java(root) else []


def _java(root: Path) -> list[str]:
    if (root / "pom.xml").is_file():
        return [f"{'./mvnw' if (root / 'mvnw').is_file() else 'mvn'} --batch-mode --offline test"]
    if any((root / name).is_file() for name in GRADLE_FILES):
        return [f"{'./gradlew' if (root / 'gradlew').is_file() else 'gradle'} --offline test"]
    return []


def _python(root: Path, virtualenv: Path) -> list[str]:
    folders = [name for name in ("tests", "test") if any((root / name).glob("**/*.py"))]
    if not folders and not any(root.glob("test_*.py")) and not (root / "conftest.py").exists():
        return []
    python = "python" if virtualenv.is_dir() else "python3"
    signs = (virtualenv / "bin/pytest", root / "pytest.ini", root / "conftest.py")
    mentioned = any("pytest" in _text(root / name) for name in PYTEST_CONFIGURATION)
    if mentioned or any(sign.exists() for sign in signs):
        return [f"{python} -m pytest -q"]
    return [f"{python} -m unittest discover" + (f" -s {folders[0]}" if folders else "")]


def _python_linters(root: Path, virtualenv: Path) -> Iterator[str]:
    def settings(tool: str, *files: str) -> str | None:
        """A tool's own table or section, if it has one and is installed."""
        if not ((virtualenv / "bin" / tool).exists() or shutil.which(tool)):
            return None
        section = re.compile(rf"^\[(tool\.)?{tool}[].].*?(?=^\[|\Z)", re.MULTILINE | re.DOTALL)
        shared = (section.search(_text(root / name)) for name in PYTHON_CONFIGURATION)
        own = (_text(root / name) for name in files if (root / name).is_file())
        return next(own, next((found[0] for found in shared if found), None))

    if settings("ruff", "ruff.toml", ".ruff.toml") is not None:
        yield "ruff check --no-fix"
    elif settings("flake8", ".flake8") is not None:
        yield f"flake8 --extend-exclude {virtualenv.name}"
    if (mypy := settings("mypy", "mypy.ini", ".mypy.ini")) is not None:
        names_targets = re.search(r"^(files|packages|modules) *=", mypy, re.MULTILINE)
        yield "mypy" if names_targets else "mypy ."
    elif settings("pyright", "pyrightconfig.json") is not None:
        yield "pyright"


def _node(root: Path) -> list[str]:
    script = _scripts(root).get("test", "no test specified")
    return [] if "no test specified" in script else [f"{_node_manager(root)} test"]


def _node_linters(root: Path) -> Iterator[str]:
    """The project's own script for each, else the program. Neither if `test` runs it already."""
    scripts = _scripts(root)
    testing = f"{scripts.get('pretest', '')} {scripts.get('test', '')}"
    for script_names, programs in ((("lint",), NODE_LINTERS), (TYPE_SCRIPTS, NODE_TYPE_CHECKERS)):
        if {*script_names, *programs}.intersection(testing.split()):
            continue
        own = [n for n in script_names if n in scripts and not NOT_A_CHECK.search(scripts[n])]
        installed = [
            command
            for program, (configuration, command) in programs.items()
            if any(root.glob(configuration)) and (root / "node_modules/.bin" / program).exists()
        ]
        yield from [*(f"{_run_script(root)} {name}" for name in own), *installed][:1]


def _scripts(root: Path) -> dict[str, str]:
    if (manifest := root / "package.json").is_file():
        match documents.parse_json(documents.read(manifest), str(manifest)):
            case {"scripts": dict(scripts)}:
                return {name: text for name, text in scripts.items() if isinstance(text, str)}
    return {}


def _node_manager(root: Path) -> str:
    return next((name for lock, name in NODE_MANAGERS.items() if (root / lock).exists()), "npm")


def _run_script(root: Path) -> str:
    return f"{_node_manager(root).removesuffix(' run')} run"


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
