"""Where a task or a review comes from, and the snapshot that was taken there."""

from pydantic import Field

from relay.contracts.remote import Remote
from relay.contracts.values import Value


class Folder(Value):
    """A workspace on one machine, and how its user finds toolchains and model servers there."""

    machine: str
    root: str
    user_home: str
    variables: dict[str, str]
    base_urls: dict[str, str] = Field(default_factory=dict)


class Checkout(Value):
    """Which repository a workspace is in, and what is checked out there."""

    project: tuple[str, ...]
    """Marks by which another clone of the project is known."""
    subfolder: str
    """From the repository's top to the workspace."""
    branch: str | None
    """None if HEAD is detached."""


class Layout(Value):
    """Names what a copy needs besides files: Git, ignore rules, times and empty folders."""

    tree: str
    snapshot: str
    """The snapshot that it describes."""
    prefix: str = ""
    """From the top of the copy's repository to the workspace, with a slash."""
    history: str | None = None
    """Differs whenever HEAD or its tags do. None if the workspace's copies have no repository."""
    withheld: bool = False
    """Whether no copy may have the history, as for the nodes of a graph with hidden tests."""


class Origin(Folder):
    """Where the task was submitted, and the snapshot that was taken there."""

    tree: str
    carried_tree: str | None = None
    """The snapshot with the work of the blocked or amended workflow that this one continues."""
    graph_tree: str | None = None
    """For a node, whose `tree` holds its parents' work: the snapshot that the graph began with.
    Likewise for an amendment on a branch: the snapshot that the branch began with."""
    hidden_tree: str | None = None
    """The hidden tests alone. They are in every copy that is checked, and in no agent's."""
    pinned_tree: str | None = None
    """A review's confirmed tests alone. They are in every copy, and no agent can change them."""
    ignore_rules: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    commit: str | None = None
    branch: str | None = None
    branch_tip: str | None = None
    extends_branch: bool = False
    """The delivery adds a commit to the branch, and must replace none."""
    checkout: Checkout | None = None
    """None for a folder without Git, for a mirror, and in what the first release stored."""
    layout: Layout | None = None
    mirror: Remote | None = None
    """Set for a registered workspace: there is no working tree, and `root` is a sandbox path."""

    @property
    def trusted_tree(self) -> str:
        """The snapshot that no agent has changed, on which `setup` may run with the network."""
        return self.graph_tree or self.tree

    @property
    def trees(self) -> tuple[str, ...]:
        """Those that a runner needs before it makes a copy."""
        described = (self.layout.snapshot, self.layout.tree) if self.layout else ()
        tests = (self.hidden_tree, self.pinned_tree)
        return tuple(filter(None, (self.trusted_tree, self.tree, *tests, *described)))

    @property
    def prefix(self) -> str:
        return self.layout.prefix if self.layout else ""

    def is_on(self, machine: str) -> bool:
        """Whether that machine has the working tree."""
        return self.mirror is None and self.machine == machine
