"""Dumps and loads the embedded database, and backs it up before its schema is migrated."""

import os
import shlex
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from relay.base.errors import Unavailable
from relay.base.files import replacing
from relay.contracts.values import tail
from relay.ops.stack import servers
from relay.ops.stack.children import spawn
from relay.ops.stack.layout import Layout
from relay.store.database import Database
from relay.store.tables import REVISION

KEPT_BACKUPS = 3


@dataclass(frozen=True)
class DumpTools:
    """`pg_dump` and `pg_restore` from the folder `programs`, for the server at `url`."""

    programs: Path
    url: str
    layout: Layout
    children_lock: int
    interrupted: Callable[[], bool] = lambda: False

    def dump(self, file: Path) -> None:
        """Write the database to `file`, which is private, and appears complete or not at all."""
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with (
            replacing(file) as draft,
            open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as output,
        ):
            self._run("pg_dump", "--format=custom", stdout=output)

    def load(self, file: Path) -> None:
        """Load a dump into an empty database, all or nothing."""
        self._run("pg_restore", "--single-transaction", "--no-owner", str(file.absolute()))

    def _run(self, tool: str, *arguments: str, stdout: IO[Any] | int = subprocess.DEVNULL) -> None:
        # Every user of the machine can read arguments, so the password goes in a variable.
        parts = conninfo_to_dict(self.url)
        password, target = str(parts.pop("password")), make_conninfo("", **parts)
        argv = [str(self.programs / tool), "--no-password", f"--dbname={target}", *arguments]
        variables = {**servers.environment(), "PGPASSWORD": password}
        lock = [self.children_lock]
        with spawn(
            argv, variables, signal.SIGKILL, pass_fds=lock, stdout=stdout, stderr=subprocess.PIPE
        ) as process:
            try:
                while not self.interrupted():
                    with suppress(subprocess.TimeoutExpired):
                        said = process.communicate(timeout=0.1)[1].decode(errors="replace")
                        if process.returncode == 0:
                            return
                        cause = said.strip() or f"{tool} exited with {process.returncode}"
                        raise Unavailable(tail(cause, 1000))
            finally:
                process.kill()
        raise Unavailable(f"{tool} was interrupted")


def back_up_and_migrate(database: Database, tools: DumpTools) -> str:
    """Migrate only once a backup is on disk. Returns the notice that is left for the user."""
    layout = tools.layout
    backup = layout.backups / f"before-schema-{REVISION}.dump"
    try:
        with layout.long_step("Backing up the database, whose schema is from an earlier Relay"):
            tools.dump(backup)
    except (Unavailable, OSError) as error:
        raise Unavailable(
            f"The database needs a migration, but its backup to {layout.backups} failed ({error}). "
            "Nothing was migrated or lost. Free some space or fix that cause, then try again."
        ) from error
    notice = (
        f"Migrated the database to schema {REVISION}. The backup from before that is {backup}\n"
        f"To go back, run `relay runtime restore {shlex.quote(str(backup))}`, "
        "then install the earlier Relay."
    )
    # Written first, so that no crash can lose it. It is shown only once the stack is ready.
    layout.write(layout.notice_file, notice)
    try:
        with layout.long_step(f"Migrating the database to schema {REVISION}"):
            database.migrate()
    except Exception as error:
        layout.notice_file.unlink()
        cause = str(error).partition("\n")[0]
        raise Unavailable(
            f"The migration failed ({cause}). It is one transaction, so it left nothing half done. "
            f"The backup from before it is {backup}."
        ) from error
    for old in sorted(layout.backups.glob("before-schema-*.dump"))[:-KEPT_BACKUPS]:
        if old != backup:
            old.unlink()
    return notice
