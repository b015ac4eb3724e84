-- The shape of `changes` and of the result is described in relay/engine/commits.py.

ALTER TABLE runners ADD COLUMN offers text[];
-- A step that changes the status adds an entry to each index of its workflow.
DROP INDEX workflows_once, workflows_of_trigger;
CREATE UNIQUE INDEX workflows_once ON workflows (launch_key) WHERE launch_key IS NOT NULL;
CREATE INDEX workflows_of_trigger ON workflows (trigger, created_at) WHERE trigger IS NOT NULL;

-- The foreign key's check of each event was half of the cost of storing a trace. `relay_commit`
-- takes the cursors from the owner's row, so it cannot store an event that has no owner.
ALTER TABLE events DROP CONSTRAINT events_owner_fkey;
CREATE FUNCTION relay_delete_events() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    DELETE FROM events WHERE owner = OLD.id;
    RETURN NULL;
END $$;
CREATE TRIGGER delete_events AFTER DELETE ON owners
FOR EACH ROW EXECUTE FUNCTION relay_delete_events();

-- Writes any row. Those of a workflow's steps have statements of their own, whose plans are kept.
CREATE FUNCTION relay_write_row(item jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v jsonb := item->'values';
    target text := CASE WHEN (item->'new')::boolean THEN 'new ' ELSE '' END || (item->>'table');
    names text;
    given text;
BEGIN
    IF target = 'workflows' AND v ?& '{status,state,grade,updated_at}' AND v - CAST(
        '{status,state,grade,updated_at,search_files,inbox,receipt}' AS text[]
    ) = '{}' THEN
        UPDATE workflows SET status = v->>'status', state = v->'state', grade = v->>'grade',
            updated_at = (v->>'updated_at')::timestamptz,
            search_files = coalesce(v->>'search_files', search_files),
            inbox = CASE WHEN v ? 'inbox' THEN v->>'inbox' ELSE inbox END,
            receipt = nullif(coalesce(v->'receipt', receipt), 'null')
        WHERE run_id = item->>'id';
    ELSIF target = 'new owners' AND v - 'id' = '{}' THEN
        INSERT INTO owners (id) VALUES (v->>'id');
    ELSIF target = 'new workflows' AND v ?& '{project,search_text,updated_at}' AND v - CAST(
        '{run_id,task_id,title,status,terms,state,launch_key,trigger,updated_at,person,project,'
        'parent,grade,search_text}' AS text[]
    ) = '{}' THEN
        INSERT INTO workflows (
            run_id, task_id, title, status, terms, state, launch_key, trigger, updated_at, person,
            project, parent, grade, search_text
        ) VALUES (
            v->>'run_id', v->>'task_id', v->>'title', v->>'status', v->'terms', v->'state',
            v->>'launch_key', v->>'trigger', (v->>'updated_at')::timestamptz, v->>'person',
            v->>'project', v->>'parent', v->>'grade', v->>'search_text'
        );
    ELSE
        SELECT string_agg(quote_ident(name), ', ') INTO names FROM jsonb_object_keys(v) AS name;
        given := format(
            'SELECT %s FROM jsonb_populate_record(NULL::%I, $1)', names, item->>'table'
        );
        IF (item->'new')::boolean THEN
            EXECUTE format('INSERT INTO %I (%s) %s', item->>'table', names, given) USING v;
        ELSE
            EXECUTE format(
                'UPDATE %I SET (%s) = (%s) WHERE %I = $2',
                item->>'table', names, given, item->>'key'
            ) USING v, item->>'id';
        END IF;
    END IF;
END $$;

-- A few runners that can take a job. If they are all busy, the sweep rings the others.
CREATE FUNCTION relay_runners_for(needs text[], seconds float) RETURNS jsonb
LANGUAGE plpgsql AS $$ BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT announcement::text FROM (
            SELECT announcement FROM runners
            WHERE offers @> needs AND seen_at > now() - make_interval(secs => seconds)
            ORDER BY random() LIMIT 4
        ) AS chosen
    ));
END $$;

-- Each statement costs more than the rows that it touches, so one runs only if it has work to do.
CREATE FUNCTION relay_commit(code text, changes jsonb, blobs bytea, runners_within float)
RETURNS jsonb LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    last_change int := jsonb_array_length(changes) - 1;
    change jsonb;
    item jsonb;
    given jsonb;
    subject text;
    found_row record;
    whose record;
    last_cursor bigint;
    new_job bigint;
    wanted text[];
    woken jsonb := '[]';
    written jsonb := '{}';
    announcements jsonb := '[]';
BEGIN
    IF NOT relay_accepts(code) THEN
        RETURN '{"status": "newer_schema"}';
    END IF;

    -- Every subject is locked before any job, and in one order, so that commits cannot deadlock.
    IF last_change = 0 THEN
        subject := changes->0->>'owner';
        PERFORM FROM owners WHERE id = subject FOR NO KEY UPDATE;
    ELSE
        FOR subject IN SELECT value->>'owner' FROM jsonb_array_elements(changes) ORDER BY 1 LOOP
            PERFORM FROM owners WHERE id = subject FOR NO KEY UPDATE;
        END LOOP;
    END IF;

    FOR number IN 0..last_change LOOP
        change := changes->number;
        subject := change->>'owner';
        IF change ? 'key' THEN
            PERFORM FROM events WHERE owner = subject AND idempotency_key = change->>'key';
            IF FOUND THEN
                RETURN '{"status": "duplicate"}';
            END IF;
        END IF;
        IF change ? 'fence' THEN
            item := change->'fence';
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

    FOR number IN 0..last_change LOOP
        change := changes->number;
        subject := change->>'owner';
        new_job := NULL;

        FOR place IN 0..coalesce(jsonb_array_length(change->'rows'), 0) - 1 LOOP
            PERFORM relay_write_row(change->'rows'->place);
        END LOOP;

        FOR place IN 0..coalesce(jsonb_array_length(change->'artifacts'), 0) - 1 LOOP
            item := change->'artifacts'->place;
            INSERT INTO artifacts (owner, sha256, kind, private, data)
            VALUES (
                subject, item->>'sha256', item->>'kind', (item->'private')::boolean,
                substr(blobs, (item->'start')::int, (item->'length')::int)
            )
            ON CONFLICT DO NOTHING;
        END LOOP;

        IF change ? 'discards' THEN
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
        END IF;

        IF change ? 'events' THEN
            item := change->'events';
            UPDATE owners SET cursor = cursor + jsonb_array_length(item) WHERE id = subject
            RETURNING cursor - jsonb_array_length(item) INTO STRICT last_cursor;
            INSERT INTO events (
                owner, cursor, type, lane, source, idempotency_key, payload, attempt_id,
                session_id, generation
            )
            SELECT subject, last_cursor + ordinality, e->>0, e->>1, e->>2, e->>3, e->4, e->>5,
                e->>6, (e->>7)::int
            FROM jsonb_array_elements(item) WITH ORDINALITY AS entries (e, ordinality);
        END IF;

        -- A total is spread over as many rows as are written at once, so no commit waits for it.
        IF change ? 'totals' THEN
            SELECT person, project INTO whose FROM subjects WHERE id = subject;
            FOR found_row IN SELECT key, value::bigint FROM jsonb_each(change->'totals') LOOP
                UPDATE totals SET amount = amount + found_row.value WHERE id = (
                    SELECT id FROM totals WHERE name = found_row.key
                        AND (person, project) IS NOT DISTINCT FROM (whose.person, whose.project)
                    LIMIT 1 FOR UPDATE SKIP LOCKED
                );
                IF NOT FOUND THEN
                    INSERT INTO totals (name, amount, person, project)
                    VALUES (found_row.key, found_row.value, whose.person, whose.project);
                END IF;
            END LOOP;
        END IF;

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
                CASE WHEN given IS NOT NULL THEN relay_created_at(given->>'as_old_as') END
            )
            RETURNING job_id, needs INTO new_job, wanted;
            IF 'runner' = ANY(wanted) THEN
                announcements := announcements || relay_runners_for(wanted, runners_within);
            END IF;
        WHEN 'end' THEN
            DELETE FROM jobs WHERE owner = subject;
        WHEN 'requeue' THEN
            UPDATE jobs SET worker = NULL, claimed_at = NULL,
                due_at = coalesce(now() + make_interval(secs => (item->>'delay')::float), due_at),
                waits_for = nullif(ARRAY(SELECT jsonb_array_elements_text(item->'waits_for')), '{}')
            WHERE owner = subject;
        ELSE NULL;
        END CASE;

        IF change ? 'wakes' THEN
            FOR found_row IN
                UPDATE jobs SET due_at = now(), waits_for = NULL WHERE waits_for @> ARRAY[subject]
                RETURNING kind, needs
            LOOP
                woken := woken || to_jsonb(found_row);
                wanted := found_row.needs;
                announcements := announcements || relay_runners_for(wanted, runners_within);
            END LOOP;
        END IF;

        written := written || jsonb_build_object(subject, jsonb_build_object(
            'job_id', new_job,
            'version',
            coalesce(last_cursor + (change->'last_control')::int, relay_version_of(subject))
        ));
    END LOOP;
    RETURN jsonb_build_object(
        'status', 'committed', 'written', written, 'woken', woken, 'announcements', announcements
    );
EXCEPTION WHEN unique_violation THEN  -- another commit has just taken that id or key
    RETURN jsonb_build_object('status', 'conflict', 'detail', SQLERRM);
END $$;
