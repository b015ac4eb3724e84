"""Adds the functions that claim a job and commit a step, and what lists, teams and tokens need."""

import unicodedata

from alembic import op

revision = "0002"
down_revision = "0001"

COMPATIBILITY = """
CREATE TABLE compatible_revisions (
    schema_revision text,
    code_revision text,
    PRIMARY KEY (schema_revision, code_revision)
);

CREATE FUNCTION relay_accepts(code text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
    RETURN EXISTS (
        SELECT FROM relay_version WHERE version_num = code OR EXISTS (
            SELECT FROM compatible_revisions
            WHERE schema_revision = version_num AND code_revision = code
        )
    );
END $$;
"""

MACHINES = """
CREATE TABLE machines (
    id text PRIMARY KEY,
    name text NOT NULL,
    seen_at timestamptz NOT NULL DEFAULT now(),
    control_until timestamptz
);
"""

TOKENS = """
CREATE TABLE browser_tokens (
    id text PRIMARY KEY,
    person text NOT NULL,
    machine text NOT NULL,
    code_sha256 text NOT NULL,
    sha256 text,
    browser text,
    created_at timestamptz NOT NULL DEFAULT now(),
    used_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL
);
"""

SUBJECTS = """
CREATE FUNCTION relay_version_of(subject text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$ BEGIN
    RETURN (
        SELECT coalesce((
            SELECT cursor FROM events WHERE owner = subject AND lane = 'control'
            ORDER BY cursor DESC LIMIT 1
        ), 0)
        FROM owners WHERE id = subject
    );
END $$;

CREATE VIEW subjects AS
SELECT *, relay_version_of(id) AS version, spec->>'person' AS person,
    nullif(spec->>'project', '') AS project
FROM (
    SELECT run_id AS id, 'workflow' AS kind, terms AS spec, state, created_at, updated_at
    FROM workflows
    UNION ALL SELECT id, 'conversation', terms, state, created_at, updated_at FROM conversations
    UNION ALL SELECT id, 'errand', terms, state, created_at, updated_at FROM errands
) AS every_kind;
"""

# The order is described in relay/engine/shares.py. The first release's jobs have no share.
CLAIM = """
ALTER TABLE jobs ADD COLUMN line text, ADD COLUMN share text[], ADD COLUMN submitted_at timestamptz;
DROP INDEX jobs_due;
CREATE INDEX jobs_due ON jobs (due_at, job_id) WHERE worker IS NULL AND line IS NULL;
CREATE INDEX jobs_lined ON jobs (line, submitted_at, job_id) WHERE line IS NOT NULL;
CREATE TABLE turns (share text[] PRIMARY KEY, taken_at timestamptz NOT NULL);

-- The lines that these offers cover, in the order of their turns. It reads one job of each.
CREATE FUNCTION relay_lines(offers text[]) RETURNS TABLE (line text, share text[], rank bigint)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE firsts AS (
        (
            SELECT line, share, needs, submitted_at, job_id FROM jobs WHERE line IS NOT NULL
            ORDER BY line, submitted_at, job_id LIMIT 1
        )
        UNION ALL
        SELECT following.* FROM firsts, LATERAL (
            SELECT line, share, needs, submitted_at, job_id FROM jobs WHERE line > firsts.line
            ORDER BY line, submitted_at, job_id LIMIT 1
        ) AS following
    )
    SELECT line, share, row_number() OVER (
        ORDER BY group_turn, share[1], own_turn, share, submitted_at, job_id
    )
    FROM (
        -- A newcomer goes early, but not first: a stream of newcomers would starve the others.
        SELECT line, share, submitted_at, job_id,
            coalesce(
                (SELECT taken_at FROM turns WHERE share = firsts.share[:1]),
                min(submitted_at) OVER (PARTITION BY share[1]) - interval '1 hour'
            ) AS group_turn,
            coalesce(
                (SELECT taken_at FROM turns WHERE share = firsts.share),
                min(submitted_at) OVER (PARTITION BY share) - interval '1 hour'
            ) AS own_turn
        FROM firsts WHERE needs <@ offers
    ) AS covered
$$;

-- A plan that was made for an empty queue must still suit a long one, so only indexes are used.
CREATE FUNCTION relay_claim(
    code text, claimant text, kinds text[], offers text[], only_owner text, skipped text[],
    OUT accepted boolean, OUT job jobs, OUT subject subjects
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '1s' AS $$
DECLARE
    chosen bigint;
    next record;
    takes_turn boolean := true;
BEGIN
    accepted := relay_accepts(code);
    IF NOT accepted THEN
        RETURN;
    ELSIF only_owner IS NOT NULL THEN
        SELECT job_id INTO chosen FROM jobs
        WHERE owner = only_owner AND worker IS NULL
            AND due_at <= now() AND kind = ANY(kinds) AND needs <@ offers
        FOR UPDATE SKIP LOCKED;
    ELSE
        SELECT job_id INTO chosen FROM jobs
        WHERE worker IS NULL AND line IS NULL AND owner <> ALL(skipped)
            AND due_at <= now() AND kind = ANY(kinds) AND needs <@ offers
        ORDER BY due_at, job_id LIMIT 1 FOR UPDATE SKIP LOCKED;
    END IF;

    IF chosen IS NULL AND only_owner IS NULL THEN
        -- One turn at a time, or workers that claim at once would all serve the same share.
        BEGIN
            PERFORM pg_advisory_xact_lock(hashtext('relay turns'));
        EXCEPTION WHEN lock_not_available THEN  -- its holder is frozen, which must stop nobody
            takes_turn := false;
        END;
        FOR next IN SELECT * FROM relay_lines(offers) ORDER BY rank LOOP
            SELECT job_id INTO chosen FROM jobs
            WHERE line = next.line AND owner <> ALL(skipped)
                AND due_at <= clock_timestamp() AND kind = ANY(kinds)
            ORDER BY submitted_at, job_id LIMIT 1 FOR UPDATE SKIP LOCKED;
            CONTINUE WHEN chosen IS NULL;
            INSERT INTO turns SELECT *, clock_timestamp()
            FROM (VALUES (next.share[:1]), (next.share)) AS both_levels WHERE takes_turn
            ON CONFLICT (share) DO UPDATE SET taken_at = excluded.taken_at;
            EXIT;
        END LOOP;
    END IF;

    IF chosen IS NOT NULL THEN
        UPDATE jobs
        SET worker = claimant, generation = generation + 1, claimed_at = now(), line = NULL
        WHERE job_id = chosen RETURNING * INTO job;
        -- Read last, so that the subject is no older than the job.
        SELECT * INTO subject FROM subjects WHERE id = job.owner;
    END IF;
END $$;
"""

# The shape of `changes` and of the result is described in relay/engine/commits.py.
COMMIT = """
CREATE FUNCTION relay_write_row(item jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    names text := (
        SELECT string_agg(quote_ident(name), ', ') FROM jsonb_object_keys(item->'values') AS name
    );
    given text := format(
        'SELECT %s FROM jsonb_populate_record(NULL::%I, $1)', names, item->>'table'
    );
BEGIN
    IF (item->'new')::boolean THEN
        EXECUTE format('INSERT INTO %I (%s) %s', item->>'table', names, given) USING item->'values';
    ELSE
        EXECUTE format(
            'UPDATE %I SET (%s) = (%s) WHERE %I = $2', item->>'table', names, given, item->>'key'
        ) USING item->'values', item->>'id';
    END IF;
END $$;

CREATE FUNCTION relay_commit(code text, changes jsonb, blobs bytea[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    change jsonb;
    item jsonb;
    given jsonb;
    subject text;
    counted record;
    whose record;
    last_cursor bigint;
    new_job bigint;
    woken jsonb := '[]';
    written jsonb := '{}';
BEGIN
    IF NOT relay_accepts(code) THEN
        RETURN '{"status": "newer_schema"}';
    END IF;

    -- Every subject is locked before any job, and in one order, so that commits cannot deadlock.
    FOR subject IN SELECT value->>'owner' FROM jsonb_array_elements(changes) ORDER BY 1 LOOP
        PERFORM FROM owners WHERE id = subject FOR NO KEY UPDATE;
    END LOOP;

    FOR change IN SELECT jsonb_array_elements(changes) LOOP
        subject := change->>'owner';
        IF EXISTS (
            SELECT FROM events WHERE owner = subject AND idempotency_key = change->>'key'
        ) THEN
            RETURN '{"status": "duplicate"}';
        END IF;
        item := change->'fence';
        IF item <> 'null' THEN
            PERFORM FROM jobs
            WHERE job_id = (item->'job_id')::bigint AND generation = (item->'generation')::int
                AND (worker IS NOT NULL) = (item->'claimed')::boolean
            FOR UPDATE;
            IF NOT FOUND THEN
                RETURN '{"status": "fenced"}';
            END IF;
        END IF;
        IF change->'version' <> 'null'
            AND relay_version_of(subject) IS DISTINCT FROM (change->>'version')::bigint
        THEN
            RETURN jsonb_build_object('status', 'conflict', 'detail', subject || ' has changed');
        END IF;
    END LOOP;

    FOR change IN SELECT jsonb_array_elements(changes) LOOP
        subject := change->>'owner';
        new_job := NULL;

        FOR item IN SELECT jsonb_array_elements(change->'rows') LOOP
            PERFORM relay_write_row(item);
        END LOOP;

        FOR item IN SELECT jsonb_array_elements(change->'artifacts') LOOP
            INSERT INTO artifacts (owner, sha256, kind, private, data)
            VALUES (
                subject, item->>'sha256', item->>'kind', (item->'private')::boolean,
                blobs[(item->'blob')::int]
            )
            ON CONFLICT DO NOTHING;
        END LOOP;

        FOR item IN SELECT jsonb_array_elements(change->'discards') LOOP
            IF item->>'kind' = 'artifact' THEN
                DELETE FROM artifacts WHERE owner = subject AND sha256 = item->>'id';
            ELSE
                DELETE FROM trees WHERE tree = (
                    SELECT tree FROM trees WHERE tree = item->>'id' AND used_at = created_at
                    FOR UPDATE SKIP LOCKED
                );
            END IF;
        END LOOP;

        IF change->'events' <> '[]' THEN
            UPDATE owners SET cursor = cursor + jsonb_array_length(change->'events')
            WHERE id = subject
            RETURNING cursor - jsonb_array_length(change->'events') INTO last_cursor;
            INSERT INTO events (
                owner, cursor, type, lane, source, idempotency_key, payload, attempt_id,
                session_id, generation
            )
            SELECT subject, last_cursor + ordinality, type, lane, source, idempotency_key, payload,
                attempt_id, session_id, generation
            FROM ROWS FROM (
                jsonb_to_recordset(change->'events') AS (
                    type text, lane text, source text, idempotency_key text, payload jsonb,
                    attempt_id text, session_id text, generation int
                )
            ) WITH ORDINALITY;
        END IF;

        -- A total is spread over as many rows as are written at once, so no commit waits for it.
        IF change->'totals' <> '{}' THEN
            SELECT person, project INTO whose FROM subjects WHERE id = subject;
        END IF;
        FOR counted IN SELECT key, value::bigint FROM jsonb_each(change->'totals') LOOP
            UPDATE totals SET amount = amount + counted.value WHERE id = (
                SELECT id FROM totals WHERE name = counted.key
                    AND (person, project) IS NOT DISTINCT FROM (whose.person, whose.project)
                LIMIT 1 FOR UPDATE SKIP LOCKED
            );
            IF NOT FOUND THEN
                INSERT INTO totals (name, amount, person, project)
                VALUES (counted.key, counted.value, whose.person, whose.project);
            END IF;
        END LOOP;

        item := change->'job';
        CASE item->>'action'
        WHEN 'start' THEN
            DELETE FROM jobs WHERE owner = subject;
            given := nullif(item->'share', 'null');
            INSERT INTO jobs (owner, kind, needs, due_at, line, share, submitted_at)
            VALUES (
                subject, item->>'kind', ARRAY(SELECT jsonb_array_elements_text(item->'needs')),
                now() + make_interval(secs => (item->'delay')::float),
                encode(sha256(convert_to(
                    (given - 'as_old_as')::text || (item->>'needs'), 'UTF8'
                )), 'base64'),
                CASE WHEN given IS NOT NULL THEN ARRAY[given->>'group', given->>'name'] END,
                coalesce((SELECT created_at FROM subjects WHERE id = given->>'as_old_as'), now())
            )
            RETURNING job_id INTO new_job;
        WHEN 'end' THEN
            DELETE FROM jobs WHERE owner = subject;
        WHEN 'requeue' THEN
            UPDATE jobs SET worker = NULL, claimed_at = NULL,
                due_at = coalesce(now() + make_interval(secs => (item->>'delay')::float), due_at),
                waits_for = nullif(ARRAY(SELECT jsonb_array_elements_text(item->'waits_for')), '{}')
            WHERE owner = subject;
        ELSE NULL;
        END CASE;

        IF (change->'wakes')::boolean THEN
            WITH due AS (
                UPDATE jobs SET due_at = now(), waits_for = NULL WHERE waits_for @> ARRAY[subject]
                RETURNING kind, needs
            )
            SELECT woken || coalesce(jsonb_agg(due), '[]') INTO woken FROM due;
        END IF;

        written := written || jsonb_build_object(
            subject, jsonb_build_object('version', relay_version_of(subject), 'job_id', new_job)
        );
    END LOOP;
    RETURN jsonb_build_object('status', 'committed', 'written', written, 'woken', woken);
EXCEPTION WHEN unique_violation THEN  -- another commit has just taken that id or key
    RETURN jsonb_build_object('status', 'conflict', 'detail', SQLERRM);
END $$;
"""

# New fields of a workflow's state, for open workflows on which their default would be wrong.
STATES = """
UPDATE workflows SET state = state || '{"awaits_news": true}'
WHERE status = 'PAUSED' AND (
    SELECT source = 'relay' AND coalesce(payload->>'by' = terms->>'decider', true) FROM events
    WHERE owner = run_id AND type = 'workflow.paused' ORDER BY cursor DESC LIMIT 1
);

UPDATE workflows SET state = state || jsonb_build_object('question', state#>'{attention,message}')
WHERE status = 'WAITING_FOR_HUMAN' AND state#>>'{attention,type}' = 'DECISION'
    AND (terms->>'decider' <> 'rules' OR state#>>'{attempts,-1,claim,status}' = 'BLOCKED')
    AND state#>>'{attention,message}' !~ '^The (reviewer still objects|decider''s answer was rej)';

UPDATE workflows SET state = state || '{"delivering": false, "delivery_cut_off": true}'
WHERE state->'delivering' = 'true' AND run_id IN (SELECT owner FROM jobs WHERE worker IS NULL);
"""

# The first release recorded no person. Its project is named after the workspace's folder.
OWNERS = """
ALTER TABLE workflows ADD COLUMN person text, ADD COLUMN project text NOT NULL DEFAULT '';
UPDATE workflows SET project = regexp_replace(coalesce(terms#>>'{origin,root}', ''), '^.*/', '');
UPDATE workflows SET terms = terms || jsonb_build_object('project', project);
CREATE INDEX workflows_of_project ON workflows (project, created_at, run_id);
UPDATE conversations SET terms = terms || jsonb_build_object(
    'project', regexp_replace(terms->>'workspace_root', '^.*/', '')
);
ALTER TABLE totals ADD COLUMN person text, ADD COLUMN project text;
ALTER TABLE registry ADD COLUMN person text, ADD COLUMN project text;
CREATE INDEX events_spending ON events (created_at)
WHERE type IN ('usage.recorded', 'decision.made', 'run.answered', 'run.failed');
CREATE TABLE registry_changes (
    id bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY,
    kind text NOT NULL,
    name text NOT NULL,
    action text NOT NULL,
    by text NOT NULL,
    person text,
    project text,
    config jsonb,
    created_at timestamptz NOT NULL DEFAULT now()
);
"""

# What ended under the first release is not in the inbox. Its title is searched, which is redacted.
LISTS = """
ALTER TABLE workflows ADD COLUMN parent text, ADD COLUMN grade text,
    ADD COLUMN search_text text NOT NULL DEFAULT '',
    ADD COLUMN search_files text NOT NULL DEFAULT '',
    ADD COLUMN inbox text, ADD COLUMN cleared text, ADD COLUMN pull_request text;
CREATE INDEX workflows_in_inbox ON workflows (inbox) WHERE inbox IS NOT NULL AND cleared IS NULL;
CREATE INDEX workflows_of_person ON workflows (person, created_at, run_id);
ALTER TABLE runs ADD COLUMN inbox boolean NOT NULL DEFAULT false;
CREATE INDEX runs_in_inbox ON runs (id) WHERE inbox;
"""
SEARCHED = """
SELECT run_id, concat_ws(E'\\n', run_id, task_id, title), array_to_string(ARRAY(
    SELECT jsonb_array_elements_text(
        jsonb_path_query_array(state, '$.attempts[*].work.changed') -> -1
    )
), E'\\n') FROM workflows
"""
INDEXED = """
UPDATE workflows SET parent = terms->>'graph_id', search_text = %s, search_files = %s
WHERE run_id = %s
"""


def upgrade() -> None:
    for statements in (
        COMPATIBILITY,
        MACHINES,
        SUBJECTS,
        CLAIM,
        COMMIT,
        STATES,
        OWNERS,
        LISTS,
        TOKENS,
    ):
        op.get_bind().exec_driver_sql(statements, execution_options={"no_parameters": True})
    # In Python, since `lower` knows only ASCII in some locales.
    if rows := [
        (*(unicodedata.normalize("NFKC", text).casefold() for text in texts), run_id)
        for run_id, *texts in op.get_bind().exec_driver_sql(SEARCHED)
    ]:
        op.get_bind().exec_driver_sql(INDEXED, rows)
