"""The schema. Every change here needs a migration; a test compares the two."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    column,
    func,
    table,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

REVISIONS = ("0001", "0002")
"""Every schema that this code knows, oldest first."""
REVISION = REVISIONS[-1]
metadata = MetaData()


def _owner(name: str = "owner", *, primary_key: bool = False) -> Column[str]:
    key = ForeignKey("owners.id", ondelete="CASCADE")
    return Column(name, Text, key, nullable=False, primary_key=primary_key)


def _now(name: str) -> Column[Any]:
    return Column(name, DateTime(timezone=True), nullable=False, server_default=func.now())


# A workflow, conversation or system job: what events, jobs and artifacts belong to.
owners = Table(
    "owners",
    metadata,
    Column("id", Text, primary_key=True),
    Column("cursor", BigInteger, nullable=False, server_default="0"),
    Column("pruned_at", DateTime(timezone=True)),
)

workflows = Table(
    "workflows",
    metadata,
    _owner("run_id", primary_key=True),
    Column("task_id", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("terms", JSONB, nullable=False),
    Column("state", JSONB, nullable=False),
    Column("receipt", JSONB),
    Column("launch_key", Text),
    Column("trigger", Text),
    _now("created_at"),
    _now("updated_at"),
    Column("person", Text),
    Column("project", Text, nullable=False, server_default=""),
    # For lists and the inbox: see workflows/columns.py.
    Column("parent", Text),
    Column("grade", Text),
    Column("search_text", Text, nullable=False, server_default=""),
    Column("search_files", Text, nullable=False, server_default=""),
    Column("inbox", Text),
    Column("cleared", Text),
    Column("pull_request", Text),
    Index(
        "workflows_in_inbox",
        "inbox",
        postgresql_where=text("inbox IS NOT NULL AND cleared IS NULL"),
    ),
    Index("workflows_of_person", "person", "created_at", "run_id"),
    Index(
        "workflows_once", "launch_key", unique=True, postgresql_where=text("launch_key IS NOT NULL")
    ),
    Index(
        "workflows_of_trigger",
        "trigger",
        "created_at",
        postgresql_where=text("trigger IS NOT NULL"),
    ),
    Index("workflows_of_task", "task_id"),
    Index("workflows_of_project", "project", "created_at", "run_id"),
    Index("workflows_newest", "created_at", "run_id"),
    Index("workflows_by_status", "status", "created_at", "run_id"),
)

conversations = Table(
    "conversations",
    metadata,
    _owner("id", primary_key=True),
    Column("terms", JSONB, nullable=False),
    Column("state", JSONB, nullable=False),
    Column("closed_at", DateTime(timezone=True)),
    _now("created_at"),
    _now("updated_at"),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    _owner("conversation_id"),
    Column("workflow_id", Text, ForeignKey("owners.id", ondelete="SET NULL")),
    Column("idempotency_key", Text),
    Column("request", JSONB, nullable=False),
    Column("progress", JSONB, nullable=False),
    Column("started_at", DateTime(timezone=True)),
    Column("completed_at", DateTime(timezone=True)),
    _now("created_at"),
    _now("updated_at"),
    Column("inbox", Boolean, nullable=False, server_default="false"),
    Column("work", Text),
    Index("runs_of_work", "work", "created_at", postgresql_where=text("work IS NOT NULL")),
    Index("runs_in_inbox", "id", postgresql_where=text("inbox")),
    Index("runs_newest", "created_at", "id"),
    Index("runs_once", "idempotency_key", unique=True),
    Index("runs_of_conversation", "conversation_id"),
    Index("runs_of_workflow", "workflow_id"),
)

# A row outlives the review, since it holds the finding, and is kept when a person restores that.
dismissals = Table(
    "dismissals",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("project", Text, nullable=False),
    Column("lineage", Text, nullable=False),
    Column("finding", JSONB, nullable=False),
    Column("by", Text, nullable=False),
    Column("reason", Text, nullable=False),
    _now("created_at"),
    Column("restored_by", Text),
    Column("restored_at", DateTime(timezone=True)),
    Index(
        "dismissals_once",
        "project",
        "lineage",
        unique=True,
        postgresql_where=text("restored_at IS NULL"),
    ),
)

errands = Table(
    "errands",
    metadata,
    _owner("id", primary_key=True),
    Column("terms", JSONB, nullable=False),
    Column("state", JSONB, nullable=False),
    _now("created_at"),
    _now("updated_at"),
)

# What an operator has set up by name: schedules, sources, workspaces and channels.
registry = Table(
    "registry",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("config", JSONB, nullable=False),
    Column("enabled", Boolean, nullable=False),
    Column("revision", Integer, nullable=False),
    _now("updated_at"),
    Column("person", Text),
    Column("project", Text),
)

registry_changes = Table(
    "registry_changes",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("by", Text, nullable=False),
    Column("person", Text),
    Column("project", Text),
    Column("config", JSONB(none_as_null=True)),
    _now("created_at"),
)

# The view of every workflow, conversation and system job, as far as it says whose each is.
subjects = table("subjects", column("id", Text), column("person", Text), column("project", Text))

events = Table(
    "events",
    metadata,
    # In place of a foreign key, a trigger deletes the events with their owner.
    Column("owner", Text, primary_key=True),
    Column("cursor", BigInteger, primary_key=True),
    Column("type", Text, nullable=False),
    Column("lane", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("attempt_id", Text),
    Column("session_id", Text),
    Column("generation", Integer),
    Column("idempotency_key", Text, nullable=False),
    Column("payload", JSONB, nullable=False),
    _now("created_at"),
    Index("events_once", "owner", "idempotency_key", unique=True),
    Index("events_control", "owner", "cursor", postgresql_where=text("lane = 'control'")),
    Index(
        "events_spending",
        "created_at",
        postgresql_where=text(
            "type IN ('usage.recorded', 'decision.made', 'run.answered', 'run.failed')"
        ),
    ),
)

jobs = Table(
    "jobs",
    metadata,
    Column("job_id", BigInteger, Identity(), primary_key=True),
    _owner(),
    Column("kind", Text, nullable=False),
    Column("needs", ARRAY(Text), nullable=False),
    Column("generation", Integer, nullable=False, server_default="0"),
    Column("worker", Text),
    Column("claimed_at", DateTime(timezone=True)),
    _now("due_at"),
    Column("waits_for", ARRAY(Text)),
    # Until its first claim, a job with a share stands in a line with those of the same needs.
    Column("line", Text),
    Column("share", ARRAY(Text)),
    Column("submitted_at", DateTime(timezone=True)),
    # The connection that claimed it. Workers keep theirs open, so it closes when one dies.
    Column("backend_pid", Integer),
    Column("server_started_at", DateTime(timezone=True)),
    Index("jobs_waiting", "waits_for", postgresql_using="gin", postgresql_with={"fastupdate": 0}),
    Index("jobs_due", "due_at", "job_id", postgresql_where=text("worker IS NULL AND line IS NULL")),
    Index(
        "jobs_lined", "line", "submitted_at", "job_id", postgresql_where=text("line IS NOT NULL")
    ),
    Index("jobs_of_owner", "owner", unique=True),
)

# When each group, and each share of a group, last had a job claimed.
turns = Table(
    "turns",
    metadata,
    Column("share", ARRAY(Text), primary_key=True),
    Column("taken_at", DateTime(timezone=True), nullable=False),
)

attention = Table(
    "attention",
    metadata,
    Column("attention_id", Text, primary_key=True),
    _owner("run_id"),
    Column("type", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("required_authorization", Text),
    Column("next_steps", ARRAY(Text), nullable=False),
    Column("answer", Text),
    Column("answered_by", Text),
    Column("resolved_at", DateTime(timezone=True)),
    _now("created_at"),
    Index("attention_of_workflow", "run_id"),
    Index("attention_open", "created_at", postgresql_where=text("resolved_at IS NULL")),
)

artifacts = Table(
    "artifacts",
    metadata,
    _owner(primary_key=True),
    Column("sha256", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("private", Boolean, nullable=False),
    Column("data", LargeBinary, nullable=False),
    _now("created_at"),
)

trees = Table(
    "trees",
    metadata,
    Column("tree", Text, primary_key=True),
    Column("parent", Text, ForeignKey("trees.tree")),
    Column("depth", Integer, nullable=False),
    _now("created_at"),
    _now("used_at"),
    Index("trees_children", "parent"),
)

packs = Table(
    "packs",
    metadata,
    Column("tree", Text, ForeignKey("trees.tree", ondelete="CASCADE"), primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

runners = Table(
    "runners",
    metadata,
    Column("name", Text, primary_key=True),
    Column("announcement", JSONB, nullable=False),
    _now("seen_at"),
    # As its announcement has them, so that a commit can choose whom to ring.
    Column("offers", ARRAY(Text)),
)

machines = Table(
    "machines",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    _now("seen_at"),
    Column("control_until", DateTime(timezone=True)),
)

browser_tokens = Table(
    "browser_tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("person", Text, nullable=False),
    Column("machine", Text, nullable=False),
    Column("code_sha256", Text, nullable=False),
    Column("sha256", Text),
    Column("browser", Text),
    _now("created_at"),
    _now("used_at"),
    Column("expires_at", DateTime(timezone=True), nullable=False),
)

totals = Table(
    "totals",
    metadata,
    Column("id", Integer, Identity(), primary_key=True),
    Column("name", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("person", Text),
    Column("project", Text),
)


# A migration that older code can work beside lists that code's revision here, under its own.
compatible_revisions = Table(
    "compatible_revisions",
    metadata,
    Column("schema_revision", Text, primary_key=True),
    Column("code_revision", Text, primary_key=True),
)
