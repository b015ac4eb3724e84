"""Where a task starts from: a snapshot of a folder, or a commit of a mirror."""

import os
from pathlib import Path

from relay.base.errors import Refused
from relay.base.files import printable
from relay.base.home import PARTS, Home
from relay.base.settings import Settings
from relay.contracts.config import Config, load_config
from relay.contracts.remote import Workspace
from relay.contracts.spec import Folder, Origin
from relay.environment import network
from relay.sandbox import toolchains
from relay.workspace import (
    apply,
    branch,
    checkout,
    conversion,
    layouts,
    mirror,
    sharing,
    snapshot,
)
from relay.workspace.git import repository, store_of


def check_root(root: Path, settings: Settings) -> None:
    if Path.home().resolve().is_relative_to(root):
        raise Refused(f"{root} holds your whole home folder. Run Relay in a project's folder.")
    if root == settings.home.path or any(
        root.is_relative_to(settings.home.path / p) for p in PARTS
    ):
        raise Refused(f"{root} is Relay's own home. Give RELAY_HOME or --db a folder of its own.")
    home = settings.home.path
    for file in settings.signing_key_files():
        left_out = home.is_relative_to(root) and file.is_relative_to(home)
        if file.is_relative_to(root) and not left_out:
            raise Refused(f"The signing key {file} is in the workspace. Move it out of {root}.")
    if printable(str(root)) != str(root):
        raise Refused(f"The path {printable(str(root))} is not UTF-8. Rename the folder.")


def here(root: Path, settings: Settings) -> Folder:
    """Describe the workspace at `root`, with this process's home and variables."""
    own = {name: os.environ[name] for name in toolchains.VARIABLES if name in os.environ}
    return Folder(
        machine=settings.home.machine_id,
        root=str(root),
        user_home=str(Path.home().resolve()),
        variables={n: printable(v) for n, v in (own | network.variables(os.environ)).items()},
        base_urls=settings.base_urls(),
    )


def to_store(root: Path, settings: Settings) -> Folder:
    """As `here`, without the variables that relay.toml names as secrets."""
    folder, secrets = here(root, settings), load_config(root).secrets.names
    return folder.but(variables=network.withholding(folder.variables, secrets))


def of_folder(
    folder: Folder, config: Config, settings: Settings, name: str | None, *, pushes: bool
) -> tuple[Origin, str | None]:
    """Snapshot a folder, and return its origin and the previous snapshot's tree.

    `name` is the branch to deliver, if any.
    """
    root = Path(folder.root)
    start = branch.start(root, name, pushes=pushes) if name else None
    with apply.exclusive(settings.home, root):
        origin, earlier = _snapshot(folder, config, settings.home, start)
    return origin.but(branch=name), earlier


def of_commit(folder: Folder, config: Config, home: Home, commit: str) -> Origin:
    """Snapshot a commit of the folder's repository, whichever is checked out."""
    with apply.exclusive(home, Path(folder.root)):
        return _snapshot(folder, config, home, branch.Start(commit, None))[0]


def present_tree(origin: Origin, config: Config, home: Home) -> str:
    """The tree that `again` would give, without the cost of the rest."""
    store = store_of(home)
    found = snapshot.survey(store, Path(origin.root), config.share, skip=[home.path])
    return snapshot.take(store, found)[0]


def again(origin: Origin, config: Config, home: Home) -> Origin:
    """A new snapshot of the same working tree. The caller must hold `apply.exclusive`."""
    folder = Folder(**{name: getattr(origin, name) for name in Folder.model_fields})
    return _snapshot(folder, config, home, None)[0].but(
        hidden_tree=origin.hidden_tree, pinned_tree=origin.pinned_tree
    )


def _snapshot(
    folder: Folder, config: Config, home: Home, start: branch.Start | None
) -> tuple[Origin, str | None]:
    root, store = Path(folder.root), store_of(home)
    found = snapshot.survey(store, root, config.share, skip=[home.path])
    if start:
        git = repository(root)
        tree, earlier = conversion.of_commit(store, git, start.commit), None
        layout = layouts.of_commit(store, git, root, start.commit, tree, config.history)
    else:
        layout, earlier = layouts.with_snapshot(store, found, config.history)
        tree = layout.snapshot
    origin = Origin(
        **dict(folder),
        tree=tree,
        layout=layout,
        ignore_rules=tuple(found.ignore_rules),
        shared=tuple(found.shared),
        left_out=() if start else tuple(found.left_out),
        commit=start.commit if start else None,
        branch_tip=start.tip if start else None,
        checkout=checkout.of_repository(found.repositories.get("")),
    )
    return origin, earlier


def of_mirror(
    workspace: Workspace, settings: Settings, name: str | None, commit: str | None
) -> tuple[Origin, str | None]:
    """As `of_folder`, at `commit` or else at the tip of the workspace's ref."""
    remote, store = workspace.remote, store_of(settings.home)
    with mirror.opened(remote, settings) as found:
        tip = found.tip(name) if name else None
        start = branch.start_at(found.git, found.fetch(commit), name, tip, reuse_merged=True)
        tree, earlier = found.check_out(store, start.commit)
        root, depth = Path(remote.root), workspace.config.history
        layout = layouts.of_commit(store, found.git, root, start.commit, tree, depth)
    origin = Origin(
        machine=settings.home.machine_id,
        root=remote.root,
        user_home=str(Path.home().resolve()),
        variables={},
        base_urls=settings.base_urls(),
        tree=tree,
        layout=layout,
        ignore_rules=tuple(sharing.ignore_rules(workspace.config.share)),
        commit=start.commit,
        branch=name,
        branch_tip=start.tip,
        mirror=remote,
    )
    return origin, earlier
