"""Where a notice's reader can act: a page of the dashboard, or a pull request."""

import json
from contextlib import suppress

from sqlalchemy import Connection, select

from relay.base.settings import Settings
from relay.contracts.values import Stored
from relay.store import formats
from relay.store.tables import workflows
from relay.triggers import store as trigger_store
from relay.triggers.machine import SystemJobStatus, is_system_job


class Proposal(Stored):
    """The notes of a system job that proposes its workflow's branch."""

    url: str | None = None


def dashboard(settings: Settings) -> str | None:
    """RELAY_PUBLIC_URL, or else the address of this machine's stack. It holds no token."""
    if settings.public_url:
        return settings.public_url
    with suppress(OSError):
        return f"http://127.0.0.1:{json.loads(settings.home.ready_file.read_bytes())['watch_port']}"
    return None


def page(address: str | None, subject_id: str) -> str | None:
    if address is None:
        return None
    if is_system_job(subject_id):
        return f"{address}/"
    return (
        f"{address}/ui/{'reviews' if subject_id.startswith('run_') else 'workflows'}/{subject_id}"
    )


def proposer(connection: Connection, run_id: str) -> str | None:
    """The system job that started the workflow under its own id, and proposes its branch."""
    key = connection.scalar(select(workflows.c.launch_key).where(workflows.c.run_id == run_id))
    return key if key and trigger_store.find(connection, key) else None


def proposal(connection: Connection, system_job_id: str) -> Proposal | None:
    """None while the pull request is about to be opened. A job that has failed is not awaited."""
    state = trigger_store.load(connection, system_job_id).state
    if state.status is SystemJobStatus.ACTIVE and not state.setbacks:
        return None
    return formats.load(Proposal, state.notes, system_job_id)
