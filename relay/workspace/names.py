"""Classifies files by name: caches, credentials, manifests, tests and check configuration."""

import re
from fnmatch import translate


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns.split())))


# Tools' caches and temporary files. They are not snapshotted if untracked, nor counted as changes.
TOOL_CACHES = (
    *("__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/"),
    *(".tox/", ".coverage", ".relay-draft*", ".relay-displaced/"),
)
INERT = _any_of("*.egg-info _version.py .husky _ .yarn .pnp.* .pdm-python .eggs")
CREDENTIALS = _any_of("""
    .env .env.* *.env .envrc .netrc .npmrc .pypirc .pgpass .git-credentials .htpasswd
    credentials credentials.json .credentials.json auth.json service-account*.json kubeconfig
    *.tfstate *.tfvars
    id_rsa id_dsa id_ecdsa id_ed25519 *.pem *.key *.p12 *.pfx *.jks *.keystore *.kdbx
""")
CREDENTIAL_FOLDERS = {".ssh", ".aws", ".azure", ".gnupg", ".kube"}
EXAMPLES = (".example", ".sample", ".template", ".dist")
MANIFESTS = _any_of("""
    pyproject.toml setup.py setup.cfg requirements*.txt requirements*.in constraints*.txt
    Pipfile Pipfile.lock poetry.lock uv.lock pdm.lock pylock*.toml environment.yml .python-version
    package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml pnpm-workspace.yaml
    bun.lock bun.lockb Cargo.toml Cargo.lock go.mod go.sum Gemfile Gemfile.lock *.gemspec
    composer.json composer.lock pom.xml build.gradle build.gradle.kts mix.exs mix.lock
""")
TESTS = _any_of("""
    test_* test.* tests.* *_test.* *_tests.* *.test.* *.spec.* *_spec.rb *_spec.lua *_spec.[jt]s
    *Test.* *Tests.*
""")
TEST_DATA = _any_of("""
    *.snap *.snapshot *.ambr *.golden *.expected expected.* expected[-_]* *[-_.]expected.*
    *.approved.* testutil* testhelper*
""")
TEST_FOLDERS = {
    *("test", "tests", "spec", "specs", "__tests__", "e2e", "__mocks__", "testdata", "test_data"),
    *("fixtures", "__fixtures__", "snapshots", "__snapshots__", "golden", "expected"),
}
CHECK_CONFIGURATION = _any_of("""
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini noxfile.py setup.cfg
    pyproject.toml sitecustomize.py usercustomize.py .coveragerc
    mypy.ini .mypy.ini ruff.toml .ruff.toml .flake8 Makefile makefile GNUmakefile justfile
    package.json .npmrc tsconfig*.json jest.config.* vitest.config.* playwright.config.* .mocharc*
    eslint.config.* .eslintrc* .rspec Rakefile phpunit.xml* relay.toml
    vite.config.* vitest.workspace.* jest.setup.* vitest.setup.* babel.config.* .babelrc*
    pom.xml build.gradle build.gradle.kts nextest.toml
""")


def is_tool_cache(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name in TOOL_CACHES or f"{name}/" in TOOL_CACHES


def is_inert(path: str) -> bool:
    """Whether this is a file that an install writes without compiling the project's sources."""
    return bool(INERT.match(path.rpartition("/")[2])) or is_manifest(path)


def is_credential(path: str) -> bool:
    *folders, name = path.split("/")
    if CREDENTIAL_FOLDERS.intersection(folders):
        return True
    return bool(CREDENTIALS.match(name.lower())) and not name.endswith(EXAMPLES)


def is_manifest(path: str) -> bool:
    *folders, name = path.split("/")
    return bool(MANIFESTS.match(name)) or (
        folders[-1:] == ["requirements"] and name.endswith(".txt")
    )


def is_test(path: str) -> bool:
    """Whether the name is that of a test, a fixture, a snapshot or expected output."""
    parts = path.split("/")
    return holds_tests(path) or bool(TEST_DATA.match(parts[-1]) or TEST_FOLDERS.intersection(parts))


def holds_tests(path: str) -> bool:
    name = path.rpartition("/")[2]
    return bool(TESTS.match(name) and not TEST_DATA.match(name))


def configures_checks(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return bool(CHECK_CONFIGURATION.match(name)) or folder.rpartition("/")[2] == ".cargo"
