"""The order in which jobs are claimed, and a job's place in it.

Jobs without a share go first, oldest first. The rest take turns: the group whose last turn is
longest ago, then likewise among its shares, then that share's oldest job. The database function
`relay_claim` takes one turn, and `places` works out where all the turns to come lead.
"""

from collections.abc import Collection

from sqlalchemy import Connection, text

# Each round gives every group one turn, and each of a group's rounds gives every share one.
PLACES = text("""
    WITH lines AS (
        SELECT line, min(rank) OVER (PARTITION BY share[1]) AS group_rank,
            min(rank) OVER (PARTITION BY share) AS share_rank
        FROM relay_lines(CAST(:offers AS text[]))
    ), due AS (
        SELECT owner, job_id, due_at, line, submitted_at FROM jobs
        WHERE worker IS NULL AND due_at <= clock_timestamp() AND needs <@ CAST(:offers AS text[])
    ), in_share AS (
        SELECT owner, group_rank, share_rank,
            row_number() OVER (PARTITION BY share_rank ORDER BY submitted_at, job_id) AS round
        FROM due JOIN lines USING (line)
    ), in_group AS (
        SELECT owner, group_rank,
            row_number() OVER (PARTITION BY group_rank ORDER BY round, share_rank) AS round
        FROM in_share
    ), ahead AS (
        SELECT owner, row_number() OVER (ORDER BY due_at, job_id) AS place
        FROM due WHERE line IS NULL
    )
    SELECT owner, place FROM (
        TABLE ahead
        UNION ALL
        SELECT owner, (SELECT count(*) FROM ahead) + row_number() OVER (ORDER BY round, group_rank)
        FROM in_group
    ) AS everyone WHERE owner = ANY(:owners)
""")


def places(
    connection: Connection, offers: Collection[str], owners: Collection[str]
) -> dict[str, int]:
    """Where these owners' jobs stand, from 1, in the line of a worker with these offers."""
    return dict(connection.execute(PLACES, {"offers": list(offers), "owners": list(owners)}).all())
