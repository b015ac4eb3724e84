"""Looks up a GitHub source's current registration."""

from relay.base.errors import NotFound
from relay.contracts.sources import GitHubSource
from relay.engine.steps import Engine
from relay.store import registry
from relay.triggers.context import SystemJob


def enabled_source(engine: Engine, name: str) -> GitHubSource:
    with engine.database.begin() as connection:
        entry = registry.get(connection, registry.Kind.SOURCE, name)
    if not entry.enabled or entry.config_type != "github":
        raise NotFound(f"There is no enabled GitHub source {name}.")
    return entry.read(GitHubSource)


def source_or_finish(job: SystemJob, name: str) -> GitHubSource | None:
    """Return the source; if it is gone or disabled, finish `job` so nothing more reaches GitHub."""
    try:
        return job.retry_on_outage(lambda: enabled_source(job.engine, name))
    except NotFound as error:
        job.finish(str(error))
        return None
