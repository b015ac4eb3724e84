"""What a list of workflows reads from a row's state, without loading that state."""

from sqlalchemy import cast, func
from sqlalchemy.dialects.postgresql import JSONB, JSONPATH

from relay.store.tables import workflows

_WITH_WORK = func.jsonb_path_query_array(
    workflows.c.state, cast("$.attempts[*] ? (exists(@.work.tree))", JSONPATH), type_=JSONB
)
GRADE = _WITH_WORK[("-1", "verification", "proof", "grade")].astext.label("grade")
"""The grade of the newest work, or null: the same as `result.proof.grade`."""
