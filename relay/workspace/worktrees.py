"""A folder with a task's work for a person: the base as one commit, and the work as the next."""

from dataclasses import dataclass
from pathlib import Path

from relay.base import documents
from relay.base.files import write_atomically
from relay.contracts.config import Config
from relay.contracts.values import Value
from relay.workspace import changes, conversion, own_commits
from relay.workspace.branch import copy_objects
from relay.workspace.changes import NO_ENTRY, Change
from relay.workspace.git import STORE_ATTRIBUTES, SUBMODULE, Git, Store, lines, repository

RECORD_FILE = "relay-checkout.json"


@dataclass(frozen=True)
class Contents:
    base: str
    work: str
    prefix: str
    """From the top of the repository to the workspace, with a slash."""
    base_subject: str
    work_subject: str


class Commits(Value):
    base: str
    work: str


class Record(Value):
    """What `relay prove` needs of the task. It is kept in the worktree's Git folder."""

    run_id: str
    tree: str
    commits: Commits
    prefix: str
    is_linked: bool
    workspace: str
    is_local: bool
    """Whether this machine has `workspace`, from which dependencies are then lent."""
    config: Config
    named: tuple[str, ...]
    allow_known_failures: bool
    hidden_tree: str | None
    had_network: bool


def commit_in(store: Store, git: Git, head: str, contents: Contents) -> tuple[Commits, str] | None:
    """Commit the base and the work on `head`, as `git add` would, and move no ref.

    Also returns the tree of all the files on disk. None if the repository cannot hold them.
    """
    if len(head) != 40 or any(e.startswith(SUBMODULE) for e in git.listing(head).values()):
        return None
    on_disk, commits = conversion.of_commit(store, git, head), [head]
    for tree, subject in _layers(contents):
        following = _placed(store, tree, contents.prefix, on_disk)
        added = conversion.added(store, git, commits[-1], on_disk, following)
        is_head = len(commits) == 1 and added == git.text("rev-parse", f"{head}^{{tree}}")
        commits.append(head if is_head else _commit(git, added, subject, commits[-1]))
        on_disk = following
    return Commits(base=commits[1], work=commits[2]), on_disk


def link(store: Store, git: Git, folder: Path, commit: str, on_disk: str) -> None:
    """Add a detached worktree. The files come from the store, so no filter runs among them."""
    again = "--force"  # Git may still list one that was deleted from this folder
    git.run("worktree", "add", "--quiet", "--detach", "--no-checkout", again, str(folder), commit)
    _fill(store, folder, commit, on_disk)


def create(store: Store, folder: Path, contents: Contents, ignored: tuple[str, ...]) -> Commits:
    """Make a repository of its own, with no history before the base."""
    git, empty, commits = repository(folder), store.git.text("mktree"), list[str]()
    git.run("init", "--quiet", "--template=", "--object-format=sha1", "--initial-branch=main")
    (info := folder / ".git/info").mkdir(exist_ok=True)
    (info / "attributes").write_text(STORE_ATTRIBUTES)
    (info / "exclude").write_bytes(lines(ignored))
    known = None
    for tree, subject in _layers(contents):
        placed = _placed(store, tree, contents.prefix, empty)
        copy_objects(store.git, git, placed, known)
        commits.append(_commit(git, known := placed, subject, *commits))
    git.run("update-ref", "HEAD", commits[1])
    _fill(store, folder, commits[1], placed)
    return Commits(base=commits[0], work=commits[1])


def write_record(folder: Path, record: Record) -> None:
    write_atomically(_record_file(repository(folder)), record.model_dump_json().encode())


def record_of(git: Git) -> Record | None:
    """None unless `relay checkout` made this worktree."""
    if not (file := _record_file(git)).exists():
        return None
    document = documents.parse_json(documents.read(file), str(file))
    return documents.validate(Record, document, str(file))


def _record_file(git: Git) -> Path:
    return git.place.git_folder / RECORD_FILE


def _layers(contents: Contents) -> list[tuple[str, str]]:
    return [(contents.base, contents.base_subject), (contents.work, contents.work_subject)]


def _placed(store: Store, tree: str, prefix: str, around: str) -> str:
    """`around`, with `tree` in place of what it has below `prefix`."""
    if not prefix:
        return tree
    gone = [(path, NO_ENTRY) for path in store.entries(around) if path.startswith(prefix)]
    added = [(prefix + path, entry) for path, entry in store.entries(tree).items()]
    edits = [Change(path, NO_ENTRY, entry) for path, entry in (*gone, *added)]
    return changes.applied(store, around, edits)


def _commit(git: Git, tree: str, subject: str, *parents: str) -> str:
    identity = {"NAME": own_commits.NAME, "EMAIL": own_commits.EMAIL}
    git = git.with_variables(
        **{f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in identity.items()}
    )
    options = [word for parent in parents for word in ("-p", parent)]
    return git.text("commit-tree", "--no-gpg-sign", *options, tree, stdin=f"{subject}\n".encode())


def _fill(store: Store, folder: Path, commit: str, on_disk: str) -> None:
    repository(folder).run("read-tree", commit)
    with store.scratch(folder) as files:
        files.run("read-tree", on_disk)
        files.run("checkout-index", "--all")
