"""Links to the pages of the dashboard, where a notice's reader can act."""

import json
from contextlib import suppress

from relay.base.settings import Settings
from relay.triggers.machine import is_system_job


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
