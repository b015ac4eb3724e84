"""Detects a project's languages, build commands and CI, for the guide and the manifest."""

from pathlib import Path
from typing import Any

from relay.base import documents
from relay.base.errors import InvalidInput
from relay.base.files import printable
from relay.contracts.values import Value

LANGUAGES = {
    "TypeScript": ("tsconfig.json",),
    "JavaScript": ("package.json",),
    "Python": ("pyproject.toml", "requirements.txt"),
    "Go": ("go.mod",),
    "Rust": ("Cargo.toml",),
}
LOCK_FILES = {
    "pnpm": ("pnpm-lock.yaml",),
    "yarn": ("yarn.lock",),
    "bun": ("bun.lock", "bun.lockb"),
    "npm": ("package-lock.json",),
}
BUILD_AND_TEST = {
    "npm": ("npm run build", "npm test"),
    "pnpm": ("pnpm run build", "pnpm test"),
    "yarn": ("yarn build", "yarn test"),
    "bun": ("bun run build", "bun run test"),
}


class Facts(Value):
    languages: tuple[str, ...]
    package_manager: str | None
    build_command: str | None
    test_command: str | None
    ci: tuple[str, ...]

    def as_markdown(self) -> str:
        rows = {
            "Languages": ", ".join(self.languages),
            "Package manager": self.package_manager,
            "Build": self.build_command,
            "Test": self.test_command,
            "CI": ", ".join(self.ci),
        }
        return "".join(f"- {name}: {value or 'not detected'}\n" for name, value in rows.items())


def detect(root: Path) -> Facts:
    package = _package(root / "package.json")
    named, scripts = package.get("packageManager"), package.get("scripts")
    manager = (named.partition("@")[0] if isinstance(named, str) else None) or next(
        iter(_marked(root, LOCK_FILES)), None
    )
    scripts = scripts if isinstance(scripts, dict) else {}
    build, test = BUILD_AND_TEST.get(manager or "npm", BUILD_AND_TEST["npm"])
    ci = (f for f in root.glob(".github/workflows/*") if f.suffix in (".yml", ".yaml"))
    return Facts(
        languages=_marked(root, LANGUAGES),
        package_manager=manager,
        build_command=build if scripts.get("build") else None,
        test_command=test if scripts.get("test") else None,
        ci=tuple(sorted(printable(str(f.relative_to(root))) for f in ci if f.is_file())),
    )


def _marked(root: Path, marks: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(name for name, files in marks.items() if any((root / f).exists() for f in files))


def _package(file: Path) -> dict[str, Any]:
    try:
        package = documents.parse_json(documents.read(file), str(file), lambda _: None)
    except InvalidInput:
        return {}
    return package if isinstance(package, dict) else {}
