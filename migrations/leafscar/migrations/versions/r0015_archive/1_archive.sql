-- These three are part of the ledger: they say where its other part is. Only `move_to_archive` writes them.

CREATE TABLE segments (
    number integer PRIMARY KEY,
    seq integer NOT NULL,  -- Of its `runsArchived`.
    day date NOT NULL,
    events integer NOT NULL,
    first_position bigint NOT NULL,
    last_position bigint NOT NULL,
    log_size bigint NOT NULL,  -- When it was moved.
    has_strangers boolean NOT NULL  -- Its files also have events that a restore lost.
);

-- How many events of each of a run's three streams are in its segment. Later answers and ratings are in `events`.
CREATE TABLE archived (
    run text COLLATE "C" PRIMARY KEY,
    segment integer NOT NULL,
    events integer NOT NULL,
    answers smallint NOT NULL,
    feedback smallint NOT NULL,
    first_position bigint NOT NULL
);

-- The log's leaves, 16 to a row, wherever any of the 16 has left `log`. So proofs need no file.
CREATE TABLE leaves (block bigint PRIMARY KEY, hashes bytea NOT NULL);

GRANT SELECT ON segments, archived, leaves TO leafscar_serve;

CREATE FUNCTION run_of(stream text) RETURNS text IMMUTABLE RETURN 'runs/' || split_part(stream, '/', 2);

CREATE FUNCTION archived_events(stream text) RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT CASE split_part(stream, '/', 1) WHEN 'runs' THEN events WHEN 'answers' THEN answers
                                           WHEN 'feedback' THEN feedback END
    FROM archived WHERE run = run_of(stream) COLLATE "C"
$$;

CREATE FUNCTION leaf_at(wanted bigint) RETURNS bytea LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT hash FROM log WHERE position = wanted),
        (SELECT nullif(substring(hashes FROM (wanted % 16)::int * 32 + 1 FOR 32), '') FROM leaves WHERE block = wanted / 16));
END $$;

CREATE FUNCTION log_size() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN greatest(0, (SELECT max(position) + 1 FROM log), (SELECT log_size FROM segments ORDER BY number DESC LIMIT 1));
END $$;

-- No role but the owner may delete from these two, and the owner only by way of `move_to_archive`.
CREATE OR REPLACE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON events
    WHEN (current_setting('leafscar.moving', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION refuse_change();
CREATE OR REPLACE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON log
    WHEN (current_setting('leafscar.moving', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION refuse_change();

-- Takes a segment's events out of Postgres. The caller has read them back from their files.
CREATE FUNCTION move_to_archive(segment json, moved json) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp SET enable_seqscan = off SET enable_hashjoin = off
SET enable_mergejoin = off AS $$
DECLARE size bigint := log_size(); names text[]; streams text[]; lengths integer[]; gone bigint;
BEGIN
    WITH added AS (INSERT INTO archived SELECT * FROM json_populate_recordset(NULL::archived, moved) RETURNING *)
    SELECT array_agg(run) FILTER (WHERE kind = 'runs'), array_agg(kind || substr(run, 5)), array_agg(n)
    INTO names, streams, lengths
    FROM added, LATERAL (VALUES ('runs', events), ('answers', answers), ('feedback', feedback)) AS s (kind, n) WHERE n > 0;
    IF (SELECT count(*) FROM runs WHERE name = ANY (names) AND state <> 'running') <> coalesce(cardinality(names), 0) THEN
        RAISE 'Only runs that have ended can be archived.';
    END IF;
    PERFORM set_config('leafscar.moving', 'on', true);
    -- All parts of one statement see the log as it was.
    WITH out AS (
        DELETE FROM log USING unnest(streams, lengths) AS s (name, n) WHERE stream = name COLLATE "C" AND seq <= n
        RETURNING position),
    kept AS (
        INSERT INTO leaves SELECT block, (
            SELECT CASE WHEN count(*) = 16 THEN string_agg(hash, '' ORDER BY position) ELSE (
                SELECT string_agg(leaf_at(p), '' ORDER BY p) FROM generate_series(block * 16, least(block * 16 + 15, size - 1)) p)
            END FROM log WHERE position BETWEEN block * 16 AND block * 16 + 15)
        FROM (SELECT DISTINCT position / 16 AS block FROM out) blocks
        ON CONFLICT (block) DO UPDATE SET hashes = excluded.hashes)
    SELECT count(*) INTO gone FROM out;
    IF gone <> (segment ->> 'events')::bigint THEN
        RAISE 'The log does not have the events that were archived.';
    END IF;
    DELETE FROM events USING unnest(streams, lengths) AS s (name, n) WHERE stream = name COLLATE "C" AND seq <= n;
    DELETE FROM contents USING unnest(streams, lengths) AS s (name, n) WHERE stream = name COLLATE "C" AND seq <= n;
    DELETE FROM progress WHERE run = ANY (names);
    PERFORM set_config('leafscar.moving', 'off', true);
    INSERT INTO segments SELECT number, seq, day, events, first_position, last_position, size, has_strangers
    FROM json_populate_record(NULL::segments, segment);
END $$;
REVOKE EXECUTE ON FUNCTION move_to_archive FROM PUBLIC;
GRANT EXECUTE ON FUNCTION move_to_archive TO leafscar_erase;

-- The key of `events` no longer fences a run that has been archived, so a worker that was frozen until then is stopped here.
CREATE OR REPLACE FUNCTION append_events(
    stream text, first_seq integer, key_id integer, records bytea[], macs bytea[], salts bytea[], bodies bytea[]
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO events
    SELECT stream, first_seq + n - 1, key_id, mac, record
    FROM unnest(records, macs) WITH ORDINALITY AS e (record, mac, n);

    INSERT INTO contents
    SELECT stream, first_seq + n - 1, salt, body
    FROM unnest(salts, bodies) WITH ORDINALITY AS c (salt, body, n) WHERE body IS NOT NULL;

    INSERT INTO outbox (stream, seq)
    SELECT append_events.stream, generate_series(first_seq, first_seq + cardinality(records) - 1)
    WHERE NOT EXISTS (SELECT FROM archived WHERE run = append_events.stream COLLATE "C");
    IF NOT FOUND THEN
        RAISE unique_violation USING MESSAGE = 'The run has ended, and is in the archive.';
    END IF;
END $$;

-- An archived run keeps its prunes here. This index names each run once, so it is far smaller than the key.
ALTER TABLE prunes DROP CONSTRAINT prunes_pkey;
CREATE INDEX ON prunes (run);

-- A replica of an earlier revision would take an archived run for one that was deleted.
DELETE FROM compatible_revisions;
