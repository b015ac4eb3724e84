"""What a review needs in order to run tests, and the files that show how the project's look."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath

from relay.base import limits
from relay.base.errors import LimitExceeded, Refused
from relay.base.settings import Settings
from relay.contracts.authorization import Flag
from relay.contracts.config import CONFIG_FILE, Config, load_config
from relay.contracts.conversation import Reproduce
from relay.contracts.scopes import Boundary
from relay.environment import origins
from relay.reviews import attachments, snapshots
from relay.reviews.attachments import Bundle
from relay.transports.base import Attachment
from relay.workspace import history, names, project
from relay.workspace.git import Store, folders_of, repository, store_of

MANIFESTS = {
    ".go": "go.mod",
    ".rs": "Cargo.toml",
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx"), "package.json"),
}
"""By a source file's ending, the file that says how a test imports it."""
CANDIDATE_COUNT = 10


def configuration(root: Path, checks: Sequence[str]) -> Config:
    """The workspace's settings. Raises Refused unless tests can be run by them."""
    if (found := project.find_workspace(root)) != root:
        raise Refused(f"The tests of {root} run in {found}. Make that the workspace root.")
    config = load_config(root)
    if not (checks or config.checks):
        raise Refused(
            "--reproduce runs its tests with the project's checks, and there are none. Pass "
            f"--check, or put `checks` in {root / CONFIG_FILE}; `relay init` writes them."
        )
    if len(checks or config.checks) > limits.CHECK_COUNT:
        raise LimitExceeded(f"There are over {limits.CHECK_COUNT} checks. Give fewer.")
    if Flag.SHELL in config.denied:
        raise Refused(
            f"--reproduce runs commands, but {CONFIG_FILE} has authorization.shell = false."
        )
    return config


def added(
    bundle: Bundle,
    config: Config,
    checks: Sequence[str],
    exclude: tuple[str, ...],
    settings: Settings,
) -> Bundle:
    """Add the plan and the examples to a bundle that has a snapshot.

    The origin is the working tree even if a commit is reviewed, so `setup`, which has the network,
    runs on nothing that the user has not checked out.
    """
    assert bundle.snapshot
    folder = origins.to_store(bundle.root, settings)
    origin, _ = origins.of_folder(folder, config, settings, None, pushes=False)
    config = _confined(config, bundle.root, bundle.snapshot.commit)
    plan = Reproduce(origin=origin, config=config, given_checks=tuple(dict.fromkeys(checks)))
    examples = _examples(bundle, store_of(settings.home), bundle.snapshot.tree, exclude)
    return replace(bundle, reproduce=plan, attachments=(*bundle.attachments, *examples))


def _confined(config: Config, root: Path, commit: str | None) -> Config:
    """No test reaches the network. Code that the user has never checked out gets no secret."""
    if commit and not history.is_ancestor(repository(root), commit, "HEAD"):
        config = config.but(secrets=config.secrets.but(checks=()), forward=())
    return config.but(hosts=())


def _examples(
    bundle: Bundle, store: Store, tree: str, exclude: tuple[str, ...]
) -> Iterator[Attachment]:
    """The nearest test and manifest, without which a test's place and imports are guesses."""
    sent, excluded = [each.name for each in bundle.attachments], Boundary(forbidden=exclude)
    paths = [path for path in store.entries(tree) if not excluded.objection(path)]
    endings = {PurePosixPath(name).suffix for name in sent}
    manifests = {MANIFESTS.get(ending) for ending in endings}
    kinds = (
        [path for path in paths if _is_example(path) and PurePosixPath(path).suffix in endings],
        [path for path in paths if path.rpartition("/")[2] in manifests],
    )
    for candidates in kinds:
        if set(candidates).isdisjoint(sent):
            nearest = sorted(candidates, key=lambda path: _distance(path, sent))[:CANDIDATE_COUNT]
            yield from islice(_sendable(bundle, snapshots.read(store, tree, nearest)), 1)


def _is_example(path: str) -> bool:
    return names.holds_tests(path) or (path.endswith(".rs") and "tests" in path.split("/"))


def _distance(path: str, sent: Sequence[str]) -> tuple[bool, int, int]:
    """First those that are named after a sent file, then those beside one."""
    is_named = any(PurePosixPath(name).stem in PurePosixPath(path).name for name in sent)
    shared = len(folders_of([path]) & folders_of(sent))
    return not is_named, -shared, len(path)


def _sendable(bundle: Bundle, files: dict[str, bytes]) -> Iterator[Attachment]:
    room = limits.ATTACHMENTS - bundle.manifest.total_bytes
    for name, data in files.items():
        if len(data) <= min(limits.REVIEWERS_TEST, room // 2) and not (
            attachments.sensitive_reason(bundle.root / name, name, data)
            or attachments.text_problem(name, data)
        ):
            yield Attachment(name, data, essential=False)
