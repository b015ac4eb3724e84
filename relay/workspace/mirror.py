"""A bare copy of a registered workspace. It is a cache, which any machine can make again."""

import base64
import hashlib
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from relay.base.errors import InvalidInput, Refused, TryLater, Unavailable
from relay.base.files import locked, remove
from relay.base.home import Home
from relay.base.settings import Settings
from relay.contracts.remote import PROTOCOLS, Remote, check_ref
from relay.workspace import conversion, gitmodules, tokens
from relay.workspace.branch import copy_objects, reaches, resolve
from relay.workspace.git import Git, GitFailed, Store, repository

FETCH_SECONDS = 1800
LOOK_SECONDS = 60
COMMIT = re.compile(r"[0-9a-f]{40}")
ASKS_FOR_LOGIN = re.compile("could not read Username|Authentication failed")


@dataclass(frozen=True)
class Mirror:
    """A local bare repository, whose `origin` is `remote`."""

    remote: Remote
    git: Git
    settings: Settings

    def fetch(self, ref: str | None = None) -> str:
        """Fetch a branch, a tag, a whole ref or a commit, and return the commit."""
        wanted = _checked(ref or self.remote.ref)
        kept = f"refs/fetched/{_digest(wanted)}"
        if not (COMMIT.fullmatch(wanted) and self._reaches(wanted)):
            options = ("--quiet", "--no-recurse-submodules", "--no-write-fetch-head")
            self._run_remote(
                wanted, FETCH_SECONDS, "fetch", *options, "origin", f"+{wanted}:{kept}"
            )
            wanted = kept
        return self.git.text("rev-parse", "--verify", f"{wanted}^{{commit}}")

    def tip(self, name: str) -> str | None:
        """Fetch a branch and return its commit, or None if the remote has no such branch."""
        ref = f"refs/heads/{_checked(name)}"
        return self.fetch(ref) if self.look(ref) else None

    def look(self, ref: str | None = None) -> str:
        """The output of `git ls-remote` for a ref, which changes when the ref does."""
        wanted = _checked(ref or self.remote.ref)
        return self._run_remote(wanted, LOOK_SECONDS, "ls-remote", "origin", wanted)

    def copy_tree(self, store: Store, commit: str) -> str:
        """Copy what the store lacks of a commit's tree, as Git stores it, and return that tree."""
        tree = self.git.text("rev-parse", f"{commit}^{{tree}}")
        earlier = self._swap_note("last", tree)
        if not store.has(tree):
            known = earlier and store.has(earlier) and resolve(self.git, f"{earlier}^{{tree}}")
            copy_objects(self.git, store.git, tree, known or None)
            store.mark_whole(tree)
        return tree

    def check_out(self, store: Store, commit: str) -> tuple[str, str | None]:
        """Store what a recursive clone holds at `commit`. Returns that tree, and the previous one.

        The addresses of submodules and of LFS objects never come from a commit outside the ref,
        such as a fork's, which could have Relay fetch whatever this machine may read.
        """
        tip = self.fetch()
        trusted = commit if reaches(self.git, tip, commit) else tip

        def submodule(path: str, pinned: str) -> str | None:
            if (remote := gitmodules.remote_of(self.git, self.remote, trusted, path)) is None:
                return None
            folder = self.git.cwd / "submodules" / f"{_digest(remote.git)}.git"
            with _opened_at(folder, remote.but(ref=pinned), self.settings) as inner:
                return inner.check_out(store, inner.fetch())[0]

        named = f"{trusted}:{conversion.LFS_CONFIG_FILE}"
        lfs_config = self.git.run("cat-file", "blob", named, allow=(0, 128))
        stored = self.copy_tree(store, commit)
        tree = conversion.checked_out(store, self.git, stored, submodule, lfs_config)
        return tree, self._swap_note("last-checkout", tree)

    def _swap_note(self, name: str, text: str) -> str | None:
        file = self.git.cwd / name
        earlier = file.read_text() if file.exists() else None
        file.write_text(text)
        return earlier

    def _reaches(self, commit: str) -> bool:
        """Whether a fetched ref contains the commit.

        That the commit exists is not enough: an interrupted fetch can leave it without its files.
        """
        holders = ("for-each-ref", "--count=1", f"--contains={commit}", "refs/fetched")
        return bool(self.git.run(*holders, allow=(0, 129)))

    def _run_remote(self, ref: str, seconds: float, *arguments: str) -> str:
        try:
            return self.git.run(*arguments, timeout=seconds).decode(errors="replace")
        except GitFailed as error:
            said = str(error).rpartition(f"{self.git.cwd}: ")[2]
            remote = self.remote
            if (remote.token_env or remote.gh_token) and ASKS_FOR_LOGIN.search(said):
                said = f"{remote.host} {tokens.refusal(remote.host, remote.token_env)}"
            where = f"the workspace {remote.name} ({remote.git})"
            raise TryLater(f"Cannot fetch {ref} of {where}: {said}") from None


def opened(remote: Remote, settings: Settings) -> AbstractContextManager[Mirror]:
    """Lock and yield this machine's mirror, creating it if needed."""
    return _opened_at(_path(settings.home, remote), remote, settings)


@contextmanager
def _opened_at(path: Path, remote: Remote, settings: Settings) -> Iterator[Mirror]:
    git = repository(path)
    git = git.with_variables(GIT_DIR=str(path), GIT_ALLOW_PROTOCOL=":".join(PROTOCOLS))
    git = _configured(git, _configuration(remote, settings))
    with _lock(path):
        if not (made := path / "made").exists():
            remove(path)
            path.mkdir()
            git.run("init", "--quiet", "--bare", "--template=", "--object-format=sha1")
            made.touch()
        for stale in (*path.glob("*.lock"), *path.glob("refs/**/*.lock")):  # of a killed git
            stale.unlink(missing_ok=True)
        yield Mirror(remote, git, settings)


def discard(home: Home, remote: Remote) -> None:
    with _lock(path := _path(home, remote)):
        (path / "made").unlink(missing_ok=True)
        remove(path)


def _configuration(remote: Remote, settings: Settings) -> dict[str, str]:
    configuration = {"remote.origin.url": remote.git, "gc.autoDetach": "false"}
    if remote.gh_token:
        token = tokens.from_gh(settings, remote.host)
    elif remote.token_env is None:
        return configuration
    elif not (token := settings.environment().get(remote.token_env, "").strip()):
        raise Unavailable(
            f"The workspace {remote.name} needs a token in {remote.token_env}, which is not set. "
            "Set it for the control worker, or for `relay up`."
        )
    if not token.isprintable():
        raise Refused(f"{remote.token_env} holds a line break. Set it to the token alone.")
    login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    return configuration | {
        f"http.{remote.git}.extraHeader": f"Authorization: Basic {login}",
        "http.followRedirects": "false",  # git would take the header along
        "credential.helper": "",
    }


def _configured(git: Git, configuration: dict[str, str]) -> Git:
    """Add configuration through the environment, which other users cannot read as they can argv."""
    first = int(git.variables.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(configuration))}
    for number, (key, value) in enumerate(configuration.items(), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return git.with_variables(**variables)


@contextmanager
def _lock(path: Path) -> Iterator[None]:
    path.parent.mkdir(exist_ok=True)
    with locked(path.with_suffix(".lock")):
        yield


def _path(home: Home, remote: Remote) -> Path:
    return home.cache / "mirrors" / f"{remote.name}-{_digest(remote.git)}.git"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _checked(ref: str) -> str:
    try:
        return check_ref(ref)
    except ValueError as error:
        raise InvalidInput("the ref", [str(error)]) from None
