"""The machines that have submitted work or run a control worker, and when each was last there."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection, case, func, select, update

from relay.base.home import Home
from relay.engine.routing import CONTROL, machine_queue
from relay.engine.runners import MISSED_LEASES
from relay.store.tables import machines

RECORD = """
    INSERT INTO machines (id, name, seen_at, control_until)
    VALUES (%s, %s, now(), now() + %s::interval)
    ON CONFLICT (id) DO UPDATE SET name = excluded.name, seen_at = now(),
        control_until = coalesce(excluded.control_until, machines.control_until)
"""


@dataclass(frozen=True)
class Machine:
    id: str
    name: str
    seen_at: datetime
    control_seen_at: datetime | None
    """None if it has never run a control worker."""
    is_up: bool
    """Whether its control worker is."""

    @property
    def offers(self) -> frozenset[str]:
        """Those of its control worker."""
        return frozenset({machine_queue(self.id), *[CONTROL] * bool(self.control_seen_at)})


def record(connection: Connection, home: Home) -> None:
    """Note that this machine is there now, so that it can be named when it is not."""
    connection.exec_driver_sql(RECORD, (home.machine_id, home.machine_name, None))


def announce(connection: Connection, home: Home, lease_seconds: float) -> None:
    """Count this machine's control worker as up, for as long as a runner would be."""
    valid = timedelta(seconds=MISSED_LEASES * lease_seconds)
    connection.exec_driver_sql(RECORD, (home.machine_id, home.machine_name, valid))


def withdraw(connection: Connection, home: Home) -> None:
    own = update(machines).where(machines.c.id == home.machine_id)
    connection.execute(own.values(seen_at=func.now(), control_until=func.now()))


def known(connection: Connection) -> list[Machine]:
    table = machines.c
    is_up = func.coalesce(table.control_until > func.now(), False)
    control = case((table.seen_at < table.control_until, table.seen_at), else_=table.control_until)
    query = select(table.id, table.name, table.seen_at, control, is_up)
    return [Machine(*row) for row in connection.execute(query)]
