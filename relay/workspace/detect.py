"""Guesses a project's checks from its files, for `relay init` and `relay prove`."""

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
GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")


def checks(root: Path, virtualenv: Path | None = None) -> list[str]:
    """`virtualenv` is where the project's would be, if not in `root`."""
    found = [*_python(root, virtualenv or root / ".venv"), *_node(root), *_java(root)]
    found += [command for name, command in BY_MANIFEST.items() if (root / name).is_file()]
    targets = re.findall(r"^(test|check) *:", _text(root / "Makefile"), re.MULTILINE)
    return found or [f"make {target}" for target in sorted(targets)[-1:]]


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
