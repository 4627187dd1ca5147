-- Raises unless a caller may have a run's text. The argument is an `Access`. With null, nothing is checked.
CREATE FUNCTION check_run(access json) RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE a record;
BEGIN
    SELECT * INTO a FROM json_to_record(access) AS (
        run text, key text, principals text[], groups text[], shown integer[], knows_erased boolean,
        roles integer[], delegate_roles integer[]);
    IF a.key <> '' THEN
        PERFORM check_key(a.key);
    END IF;
    PERFORM check_access(a.run, a.principals, a.roles, a.groups, a.shown, a.knows_erased);
    IF a.delegate_roles IS NOT NULL THEN
        PERFORM check_access(a.run, a.principals, a.delegate_roles, '{}', '{}', true);
    END IF;
END $$;

-- An erasure takes its corpus's lock exclusively. So it sees each run that was shown a document, and no run is shown the
-- document, or goes on from such a run, afterwards. A commit does not wait here, for it would hold a connection.
DROP FUNCTION check_not_erased;
CREATE FUNCTION check_not_erased(corpora text[], shown integer[], parents text[]) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE corpus text;
BEGIN
    FOREACH corpus IN ARRAY corpora LOOP
        IF NOT pg_try_advisory_xact_lock_shared(hashtextextended('erasure ' || corpus, 0)) THEN
            RAISE SQLSTATE 'LS004' USING MESSAGE = 'An erasure is under way in this corpus. Try again.';
        END IF;
    END LOOP;
    IF EXISTS (SELECT FROM versions WHERE version = ANY (shown) AND erased)
        OR EXISTS (SELECT FROM runs WHERE name = ANY (parents COLLATE "C") AND erased IS NOT NULL)
    THEN
        RAISE SQLSTATE 'LS001' USING MESSAGE = 'Text that this run needs has been erased.';
    END IF;
END $$;

-- Makes all of these commits, or none. Each has the fields of a `Commit`, and takes the next `events` items of the arrays.
CREATE FUNCTION commit_runs(commits json, records bytea[], macs bytea[], salts bytea[], bodies bytea[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE c record; lease record; low integer; high integer := 0;
BEGIN
    FOR c IN SELECT * FROM json_to_recordset(commits) AS (
        run text, seq integer, events integer, key_id integer, corpora text[], shown integer[], parents text[],
        started json, ended json, lease json, access json)
    LOOP
        low := high + 1;
        high := high + c.events;
        PERFORM check_not_erased(c.corpora, c.shown, c.parents);
        PERFORM append_events(c.run, c.seq, c.key_id, records[low:high], macs[low:high], salts[low:high], bodies[low:high]);
        IF c.started IS NOT NULL THEN
            INSERT INTO runs SELECT * FROM json_populate_record(NULL::runs, c.started);
        END IF;
        IF c.lease IS NOT NULL THEN
            SELECT * INTO lease FROM json_to_record(c.lease) AS (
                token text, seconds float8, max_per_caller integer, max_queued integer);
            IF c.started IS NOT NULL THEN
                PERFORM admit_run(
                    c.run, c.started ->> 'actor', lease.token, lease.seconds, lease.max_per_caller, lease.max_queued);
            ELSE
                UPDATE leases SET token = lease.token, expires = now() + make_interval(secs => lease.seconds)
                WHERE run = c.run COLLATE "C";
            END IF;
        END IF;
        IF c.access IS NOT NULL THEN
            PERFORM check_run(c.access);
        END IF;
        IF c.ended IS NOT NULL THEN
            UPDATE runs SET (state, ended, suspects, weak) = (
                SELECT state, ended, suspects, weak FROM json_populate_record(NULL::runs, c.ended))
            WHERE name = c.run COLLATE "C";
            DELETE FROM leases WHERE run = c.run COLLATE "C";
        END IF;
    END LOOP;
END $$;
