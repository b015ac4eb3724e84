"""Says which packages, versions and download hosts a change to a lock file touches."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from relay.contracts.values import listing

HOST = re.compile(r"(?:://(?:[^\s/?#\\\"']{0,256}@)?|git@)([\w-][\w.-]{0,252})")
CHECKSUM = re.compile(r"(?:sha\d+[-:]|h1:)[\w+/=]+|\b[0-9a-f]{32,}")
URL = re.compile(r"(?:://|git@)[^\s\"',}]+")
DOWNLOAD_KEYS = (
    *("resolved", "source", "dist", "git", "file", "ref"),
    *("integrity", "hashes", "hasInstallScript"),
)
NO_VERSION = "(no version)"
TOML_PACKAGE = re.compile(r"^\[\[packages?\]\]$", re.MULTILINE)
TOML_OTHER_TABLE = re.compile(r"^\[(?!\[?packages?\.)", re.MULTILINE)
CRATES_IO = "registry+https://github.com/rust-lang/crates.io-index"
TOML_FIELD = re.compile(r"""^(name|version) = ["']([^"'\n]+)""", re.MULTILINE)
YARN_ENTRY = re.compile(r'^"?(@?[^\s@"#]+)@.*:\n((?: .*\n)+)', re.MULTILINE)
YARN_VERSION = re.compile(r'^  version:? "?([^\s"]+)', re.MULTILINE)
PNPM_PACKAGES = re.compile(r"^packages:\n((?: .*\n|\n)*)", re.MULTILINE)
PNPM_ENTRY = re.compile(
    r"^  ['\"]?/?(@?[^\s@]+)@([^\s('\"]+?)(?:[('\"].*)?:\n((?:    .*\n)*)", re.MULTILINE
)
GO_ENTRY = re.compile(r"^(\S+) (v[^\s/]+)\S* (h1:\S+)$", re.MULTILINE)
GEM_LINE = re.compile(r"^  remote: (\S+)$|^    ([^\s(]+) \((\S+)\)$", re.MULTILINE)

Entry = tuple[str, str, str]
"""A package's name and version, and the text that says where it comes from."""
Versions = Mapping[str, str]


@dataclass(frozen=True, order=True)
class _Line:
    rank: int
    """Lower is more likely to matter."""
    text: str


def is_lock_file(path: str) -> bool:
    return _format_of(path) is not None


def summary(path: str, old: bytes, new: bytes) -> list[str]:
    """The lines of a summary, with what is most likely to matter first."""
    before, after = (
        data.decode("utf-8-sig", "replace").replace("\r\n", "\n") for data in (old, new)
    )
    try:
        earlier, later = _packages(path, before), _packages(path, after)
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        earlier = later = {}
    # A host that was only a sponsor's or a home page's is new once a package comes from it.
    known, named, hosts = _download_hosts(earlier), _hosts(before), _hosts(after)
    come = (hosts - named) | (_download_hosts(later) - known)
    lines = [
        f"Hosts that it {verb}: {listing(sorted(names), 20)}"
        for verb, names in (("newly names", come), ("no longer names", named - hosts))
        if names
    ] or ["It names no new host."]
    if not (earlier or later):
        return [*lines, "Relay cannot read its packages."]
    found = sorted(
        line
        for name in earlier.keys() | later.keys()
        for line in _changes(name, earlier.get(name, {}), later.get(name, {}), known)
    )
    return [*lines, f"Changes to packages: {len(found):,}", *(line.text for line in found)]


def _changes(name: str, old: Versions, new: Versions, known: set[str]) -> Iterator[_Line]:
    for version in old.keys() & new.keys():
        if _downloads(old[version]) != _downloads(new[version]):
            text = f"{name} {version}: same version, other URL or checksum{_origin(new[version])}"
            yield _Line(0 if _hosts(new[version]) - known else 1, text)
    gone, come = (sorted(one.keys() - other.keys()) for one, other in ((old, new), (new, old)))
    if come:
        sources = " ".join(new[version] for version in come)
        start = f"{name} {', '.join(gone)} ->" if gone else f"added {name}"
        rank = 0 if _hosts(sources) - known else 3 if gone else 2
        yield _Line(rank, f"{start} {', '.join(come)}{_origin(sources)}")
    elif gone:
        yield _Line(4, f"removed {name} {', '.join(gone)}")


def _origin(source: str) -> str:
    hosts = f" from {listing(sorted(_hosts(source)))}" if _hosts(source) else ""
    return hosts + ", with an install script" * ('"hasInstallScript": true' in source)


def _hosts(text: str) -> set[str]:
    """Cargo names crates.io by its index, which would pass for any repository on GitHub."""
    text = text.replace("\\/", "/").replace(CRATES_IO, "https://crates.io")
    return {host.lower() for host in HOST.findall(text)}


def _download_hosts(packages: Mapping[str, Versions]) -> set[str]:
    return _hosts(" ".join(source for each in packages.values() for source in each.values()))


def _downloads(source: str) -> set[str]:
    return {*URL.findall(source), *CHECKSUM.findall(source)}


def _packages(path: str, text: str) -> dict[str, Versions]:
    read, found = _format_of(path), defaultdict[str, dict[str, list[str]]](dict)
    for name, version, source in read(f"{text}\n") if read and text.strip() else ():
        found[name].setdefault(version, []).append(source)
    return {name: {v: " ".join(each) for v, each in known.items()} for name, known in found.items()}


def _entry(name: object, fields: Mapping[str, Any]) -> Entry:
    source = {key: fields[key] for key in DOWNLOAD_KEYS if key in fields}
    version = str(fields.get("version", NO_VERSION)).removeprefix("==")
    return str(name), version, json.dumps(source)


def _npm(text: str) -> Iterator[Entry]:
    document = json.loads(text)
    for place, fields in document.get("packages", {}).items():
        if place:
            yield _entry(fields.get("name") or place.rpartition("node_modules/")[2], fields)
    nested = [] if "packages" in document else [document]  # lockfileVersion 1
    for parent in nested:
        for name, fields in parent.get("dependencies", {}).items():
            nested.append(fields)
            yield _entry(name, fields)


def _toml(text: str) -> Iterator[Entry]:
    """Tools write these in one layout, and a TOML parser takes seconds for a large one."""
    for rest in TOML_PACKAGE.split(text)[1:]:
        body = TOML_OTHER_TABLE.split(rest, maxsplit=1)[0]
        fields = dict(reversed(TOML_FIELD.findall(body)))
        yield fields["name"], fields.get("version", NO_VERSION), body


def _composer(text: str) -> Iterable[Entry]:
    document = json.loads(text)
    listed = (*document.get("packages", ()), *document.get("packages-dev", ()))
    return (_entry(fields["name"], fields) for fields in listed)


def _pipenv(text: str) -> Iterable[Entry]:
    groups = (group for name, group in json.loads(text).items() if name != "_meta")
    return (_entry(name, fields) for group in groups for name, fields in group.items())


def _yarn(text: str) -> Iterator[Entry]:
    for name, body in YARN_ENTRY.findall(text):
        if version := YARN_VERSION.search(body):
            yield name, version[1], body


def _pnpm(text: str) -> Iterable[Entry]:
    return PNPM_ENTRY.findall("".join(PNPM_PACKAGES.findall(text)))


def _bundler(text: str) -> Iterator[Entry]:
    source = ""
    for remote, name, version in GEM_LINE.findall(text):
        source = remote or source
        if name:
            yield name, version, source


FORMATS: dict[str, Callable[[str], Iterable[Entry]]] = {
    "package-lock.json npm-shrinkwrap.json": _npm,
    "Cargo.lock poetry.lock uv.lock pdm.lock pylock.toml pylock.*.toml": _toml,
    "composer.lock": _composer,
    "Pipfile.lock": _pipenv,
    "yarn.lock": _yarn,
    "pnpm-lock.yaml": _pnpm,
    "go.sum go.work.sum": GO_ENTRY.findall,
    "Gemfile.lock gems.locked": _bundler,
    "*.lock *.lockfile *.lock.json *.lock.hcl Package.resolved": lambda text: (),
}


def _format_of(path: str) -> Callable[[str], Iterable[Entry]] | None:
    name = path.rpartition("/")[2]
    return next(
        (
            read
            for names, read in FORMATS.items()
            if any(fnmatchcase(name, n) for n in names.split())
        ),
        None,
    )
