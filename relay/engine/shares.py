"""The order in which jobs are claimed."""

from collections.abc import Collection

from sqlalchemy import Connection, text

PLACES = text("""
    SELECT owner, place FROM (
        SELECT owner, row_number() OVER (ORDER BY due_at, job_id) AS place FROM jobs
        WHERE worker IS NULL AND due_at <= clock_timestamp() AND needs <@ CAST(:offers AS text[])
    ) AS line WHERE owner = ANY(:owners)
""")


def places(
    connection: Connection, offers: Collection[str], owners: Collection[str]
) -> dict[str, int]:
    """Where these owners' jobs stand, from 1, in the line of a worker with these offers."""
    return dict(connection.execute(PLACES, {"offers": list(offers), "owners": list(owners)}).all())
