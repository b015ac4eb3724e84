"""The project of a folder, and which workflows belong to it."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, or_

from relay.base.errors import InvalidInput, LimitExceeded
from relay.base.files import printable
from relay.contracts.config import Config, load_config
from relay.store.tables import workflows
from relay.workflows.intake.submission import find_workspace
from relay.workspace import project


@dataclass(frozen=True)
class Project:
    name: str
    root: Path

    @property
    def condition(self) -> ColumnElement[bool]:
        """Selects its workflows, with those of this folder that still bear the folder's name.

        The first release's do, and those from before the repository had a remote.
        """
        began_here = workflows.c.terms["origin", "root"].astext == printable(str(self.root))
        by_folder = (workflows.c.project == printable(self.root.name)) & began_here
        return or_(workflows.c.project == self.name, by_folder)


def at(folder: Path) -> Project:
    """The project that a task started in `folder` would belong to."""
    root = find_workspace(folder)
    try:
        config = load_config(root)
    except (InvalidInput, LimitExceeded):  # a list must not fail over a mistake in relay.toml
        config = Config()
    return Project(project.of_folder(root, config), root)
