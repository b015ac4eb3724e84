-- The order is described in relay/engine/shares.py. The first release's jobs have no share.

ALTER TABLE jobs ADD COLUMN line text, ADD COLUMN share text[], ADD COLUMN submitted_at timestamptz;
ALTER TABLE jobs ADD COLUMN backend_pid int, ADD COLUMN server_started_at timestamptz;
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
    code text, claimant text, kinds text[], offers text[], only_owner text, skipped text[]
) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '1s' AS $$
DECLARE
    chosen bigint;
    job record;
    covered boolean;
    next record;
    takes_turn boolean := true;
BEGIN
    IF NOT relay_accepts(code) THEN
        RETURN '"newer_schema"';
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
        -- A worker that can serve no line, as most control workers, does not wait for the lock.
        SELECT needs <@ offers INTO covered FROM jobs WHERE line IS NOT NULL ORDER BY line LIMIT 1;
        IF covered IS NULL THEN
            RETURN NULL;
        ELSIF NOT covered THEN
            PERFORM FROM relay_lines(offers) LIMIT 1;
            IF NOT FOUND THEN
                RETURN NULL;
            END IF;
        END IF;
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

    IF chosen IS NULL THEN
        RETURN NULL;
    END IF;
    UPDATE jobs
    SET worker = claimant, generation = generation + 1, claimed_at = now(), line = NULL,
        backend_pid = pg_backend_pid(), server_started_at = pg_postmaster_start_time()
    WHERE job_id = chosen RETURNING generation, kind, owner INTO job;
    -- Read last, so that the subject is no older than the job.
    RETURN (
        SELECT json_build_array(
            chosen, job.generation, job.kind, job.owner,
            kind, spec, state, version, created_at, updated_at
        )
        FROM (SELECT) AS one_row LEFT JOIN subjects ON id = job.owner
    );
END $$;
