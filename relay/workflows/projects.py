"""The project of a folder, and which workflows belong to it."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, or_

from relay.base.files import printable
from relay.store.tables import workflows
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
    return Project(project.at(folder), project.find_workspace(folder))
