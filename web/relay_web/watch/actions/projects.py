"""The working trees that a token may write to, and new tasks in them."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from relay.base.errors import Refused
from relay.client import Client
from relay.contracts.launch import Launch
from relay.contracts.spec import Folder, Options, WorkflowSpec
from relay.engine.steps import Engine
from relay.environment import origins
from relay.store.tables import workflows
from relay.store.tokens import Token
from relay.triggers import launch
from relay.workflows.intake import submission


class NeedsTerminal(Refused):
    """The page cannot do it, but `command` may."""

    def __init__(self, reason: str, spec: WorkflowSpec, command: str) -> None:
        super().__init__(reason)
        self.command = f"cd {shlex.quote(spec.origin.root)} && {command}"


@dataclass(frozen=True)
class Project:
    id: str
    """That of its newest workflow, so that no request names a path."""
    name: str
    root: str


def require_own(engine: Engine, token: Token, spec: WorkflowSpec, command: str) -> None:
    """Raise unless the workflow's working tree is this server's, and the token's person's."""
    if not spec.origin.is_on(engine.settings.home.machine_id):
        reason = "The working tree is on another machine, or another account. There, run:"
    elif token.machine != spec.origin.machine:
        reason = "Your token is not from the account that has the working tree. Its owner can run:"
    elif spec.person not in (None, token.person):
        reason = f"The working tree is {spec.person}'s, who can run:"
    else:
        return
    raise NeedsTerminal(f"Nothing was done. {reason}", spec, command)


def known(engine: Engine, token: Token) -> list[Project]:
    """The folders on this machine in which the person has run a task, the latest first."""
    if token.machine != engine.settings.home.machine_id:
        return []
    table, origin = workflows.c, workflows.c.terms["origin"]
    root = origin["root"].astext.label("root")
    query = select(table.run_id, table.project, root).where(
        (table.person == token.person) | table.person.is_(None),
        table.parent.is_(None),
        origin["machine"].astext == token.machine,
        origin["mirror"].astext.is_(None),
    )
    newest = dict[str, Project]()
    with engine.database.autocommit() as connection:
        for row in connection.execute(query.order_by(table.created_at.desc())):
            newest.setdefault(row.root, Project(*row))
    return [project for project in newest.values() if Path(project.root).is_dir()]


def start(
    client: Client, spec: WorkflowSpec, objective: str, options: Options
) -> tuple[str, tuple[str, ...]]:
    """Start a task where `spec`'s ran, and return its id and notices.

    This process has not the person's shell, so the task gets the variables that `spec` stored.
    """
    folder = Folder(**{name: getattr(spec.origin, name) for name in Folder.model_fields})
    settings = client.settings.current()
    origins.check_root(Path(folder.root), settings)
    task = Launch(task=objective, place=folder, options=options)
    draft = submission.take_snapshot(launch.check(task, folder, settings, ""), folder, settings)
    return client.submit(draft), draft.notices
