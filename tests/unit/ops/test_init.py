"""The parts of `relay init` that run no check."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.base.errors import Refused
from relay.contracts.config import Config, load_config
from relay.ops.init import config_file, ignored, remedies, service
from relay.workspace import sharing
from tests.support.things import write

VENV = {".venv/pyvenv.cfg": "", ".venv/bin/ruff": "", ".venv/bin/mypy": "", ".venv/bin/flake8": ""}
NODE = {f"node_modules/.bin/{name}": "" for name in ("eslint", "biome", "tsc")}


def package(**scripts):
    return {**NODE, "package.json": json.dumps({"scripts": scripts})}


@pytest.mark.parametrize(
    ("files", "linters"),
    [
        (VENV, []),
        ({"pyproject.toml": "[tool.ruff]\n[tool.mypy]\n"}, []),
        (
            {**VENV, "pyproject.toml": "\ufeff[tool.ruff.lint]\r\n[tool.mypy]\r\n[a]\r\nfiles = 1"},
            ["ruff check --no-fix", "mypy ."],
        ),
        ({**VENV, "ruff.toml": "", "mypy.ini": "files = src"}, ["ruff check --no-fix", "mypy"]),
        ({**VENV, "setup.cfg": "[flake8]\n"}, ["flake8 --extend-exclude .venv"]),
        (package(lint="eslint .", typecheck="tsc"), ["npm run lint", "npm run typecheck"]),
        ({**package(lint="eslint ."), "bun.lock": ""}, ["bun run lint"]),
        ({**package(lint="eslint .", test="pnpm lint && vitest"), "eslint.config.js": ""}, []),
        ({**package(lint="biome lint --write"), "biome.json": ""}, ["biome lint"]),
        ({**package(), ".eslintrc.json": "", "tsconfig.json": ""}, ["eslint .", "tsc --noEmit"]),
        ({"go.mod": "", "Makefile": "lint:\n"}, ["go vet ./..."]),
        ({"Makefile": "lint: tools\n"}, ["make lint"]),
    ],
)
def test_linters_are_those_that_are_configured_installed_and_write_nothing(
    tmp_path, files, linters
):
    assert service.detected(write(tmp_path, files))[1] == linters


def test_a_virtualenv_called_venv_is_used(tmp_path):
    files = {"venv/pyvenv.cfg": "", "venv/bin/pytest": "", "test_a.py": ""}
    config, _ = service.detected(write(tmp_path, files))
    assert (config.checks, config.share[-1]) == (("python -m pytest -q",), "venv")


@pytest.mark.parametrize(
    ("manifest", "check", "report"),
    [
        ("pom.xml", "mvn --batch-mode --offline test", "surefire-reports"),
        ("build.gradle.kts", "gradle --offline test", "test-results"),
    ],
)
def test_the_reports_of_maven_and_gradle_are_named(tmp_path, manifest, check, report):
    config, _ = service.detected(write(tmp_path, {manifest: ""}))
    config_file.write_new(tmp_path / "relay.toml", config)
    written = load_config(tmp_path)
    assert (written.checks, report in written.reports[0]) == ((check,), True)


COPIED = ["src/a.py", "src/lib/b.py", "src/de/a.po", "src/fr/a.po"]


def found_among(root, files):
    return ignored.find(write(root, dict.fromkeys(COPIED, "") | files), COPIED, ["node_modules"])


@pytest.mark.parametrize(
    ("paths", "entries"),
    [
        ("src/de/a.mo src/fr/a.mo", ["src/**/*.mo"]),
        ("src/_version.py src/_build.py", ["src/_build.py", "src/_version.py"]),
        ("a.json b.json", ["a.json", "b.json"]),
        ("dist/a.js dist/deep/b.js", ["dist"]),
        ("lib/a.js", ["lib/*"]),
        ("node_modules/a src/__pycache__/a.pyc old/__pycache__/a.pyc target/CACHEDIR.TAG", []),
        ("py/pyvenv.cfg py/certifi/cacert.pem", ["py"]),
        ("data/a.csv data/b.csv data/tls/server.key", ["data/*.csv"]),
        ("data/a.json data/b.json data/auth.json", ["data/a.json", "data/b.json"]),
    ],
)
def test_ignored_files_become_entries_that_match_nothing_else(tmp_path, paths, entries):
    assert found_among(tmp_path, dict.fromkeys(paths.split(), "")).entries == entries


@pytest.mark.parametrize(
    ("path", "content"),
    [
        *[(path, "") for path in (".env.local", "src/.dev.vars", "src/secrets.yml", "token.json")],
        *[
            (path, "")
            for path in ("src/secrets/b.ini", ".aws/config", "deep/er/id_rsa", "a (1).txt")
        ],
        ("src/local_settings.py", "SECRET_KEY = 'django-insecure-abc'"),
        ("out/settings.ini", "url = postgres://shop:hunter2@db/shop".encode("utf-16")),
        ("src/deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\n"),
    ],
)
def test_no_entry_lends_a_likely_secret(tmp_path, path, content):
    found = found_among(
        tmp_path, {path: content, "src/x.ini": "", "src/de/y.ini": "", "deep/z": ""}
    )
    assert not sharing.is_shared(path, found.entries)
    assert sharing.is_shared(path, found.withheld)
    assert sharing.is_shared("src/x.ini", found.entries)


def test_a_link_and_what_is_too_large_are_withheld(tmp_path, monkeypatch):
    monkeypatch.setattr(ignored, "MOST_FILES", 2)
    monkeypatch.setattr(ignored, "MOST_MATCHES", 3)
    (tmp_path / "elsewhere").symlink_to(tmp_path.parent)
    paths = ["big/1", "big/2", "big/3", "src/1.o", "src/2.o", "src/3.o", "src/a.so"]
    found = found_among(tmp_path, dict.fromkeys(paths, ""))
    assert (found.entries, found.withheld) == (["src/a.so"], ["big", "elsewhere", "src/*.o"])


def test_only_variables_with_plain_names_and_values_are_tried(monkeypatch):
    plain = {"DJANGO_SETTINGS_MODULE": "shop.settings", "PYTHONPATH": "src:/opt/lib"}
    others = {"DB": "postgres://db/shop", "MY_PASS": "a", "STRIPE": "4eC39HqLyjWDarjtT1zd"}
    for name, value in {**plain, **others, "SSH_AUTH_SOCK": "/run/agent"}.items():
        monkeypatch.setenv(name, value)
    tried, withheld = remedies.variables(Config())
    assert {name: tried[name] for name in tried if "PYTEST" not in name} == plain
    assert [name for name in withheld if "PYTEST" not in name] == list(others)


@given(st.lists(st.sets(st.integers(0, 63), min_size=1, max_size=3), min_size=1, max_size=3))
def test_the_fewest_suffice_have_none_to_spare_and_take_few_trials(solutions):
    asked = []

    def suffice(items):
        asked.append(items)
        return any(solution <= set(items) for solution in solutions)

    kept = remedies.fewest(range(64), suffice)
    assert len(asked) <= 2 * len(kept) * math.log2(64)
    assert suffice(kept)
    assert not any(suffice(set(kept) - {item}) for item in kept)


NEW = 'share = ["a"]'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[budget]\nattempts = 2", f"{NEW}\n[budget]\nattempts = 2"),
        ('# é\n"share"=[\n  "b",  # [1]\n]  # why\n', f"# é\n{NEW}  # why\n"),
        ('# share = ["b"]\nprove = true\n', f'# share = ["b"]\n{NEW}\nprove = true\n'),
        ('# share = ["b"]\nshare = []\n', f'# share = ["b"]\n{NEW}\n'),
        ('[budget]\n# share = ["b"]\n', f'{NEW}\n[budget]\n# share = ["b"]\n'),
        ("setup = ['''\nshare = []\n''']\n", f"{NEW}\nsetup = ['''\nshare = []\n''']\n"),
    ],
)
def test_an_update_keeps_the_rest_of_the_file(tmp_path, encoding, newline, old, new):
    file = tmp_path / "relay.toml"
    file.write_text(old, encoding, newline=newline)
    config_file.update(file, file.read_bytes(), {"share": ["a"]})
    assert file.read_bytes() == new.replace("\n", newline).encode(encoding)


def test_an_update_gives_way_to_an_edit_made_during_the_trials(tmp_path):
    file = write(tmp_path, {"relay.toml": "prove = true\n"}) / "relay.toml"
    with pytest.raises(Refused, match="edited meanwhile"):
        config_file.update(file, b"", {"share": ["a"]})
    assert file.read_text() == "prove = true\n"
