-- The queue. A lease only decides who tries: the primary key of `events` is what fences a run.

CREATE TABLE leases (
    run text COLLATE "C" PRIMARY KEY,
    actor text COLLATE "C" NOT NULL,
    token text,                   -- Null while no worker holds the run.
    expires timestamptz NOT NULL  -- From then on, any worker may take it.
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500, fillfactor = 50);
CREATE INDEX ON leases (actor);

-- Gives a new run its lease, or a place in the queue where `token` is null.
CREATE FUNCTION admit_run(
    run text, actor text, token text, seconds float8, max_per_caller integer, max_queued integer
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('admit ' || actor, 0));
    IF (SELECT count(*) FROM leases l WHERE l.actor = admit_run.actor COLLATE "C") >= max_per_caller THEN
        RAISE SQLSTATE 'LS002' USING MESSAGE = format(
            'You have %s runs open, which is the most for one caller. Let some end, or cancel some.', max_per_caller);
    END IF;
    IF token IS NULL THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('queue', 0));
        IF (SELECT count(*) FROM leases l WHERE l.token IS NULL AND l.expires <= clock_timestamp()) >= max_queued THEN
            RAISE SQLSTATE 'LS002' USING MESSAGE = 'The service is full, and so is its queue. Try again shortly.';
        END IF;
    END IF;
    INSERT INTO leases VALUES (run, actor, token, now() + make_interval(secs => seconds));
END $$;

-- Every commit of a run passes through this. An erasure takes the same lock exclusively, so it sees each
-- run that was shown a document, and no run is shown the document, or forked from such a run, afterwards.
CREATE FUNCTION check_not_erased(corpus text, shown integer[], parent text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtextextended('erasure ' || corpus, 0));
    IF EXISTS (SELECT FROM versions WHERE version = ANY (shown) AND erased)
        OR EXISTS (SELECT FROM runs WHERE name = parent COLLATE "C" AND erased IS NOT NULL)
    THEN
        RAISE SQLSTATE 'LS001' USING MESSAGE = 'Text that this run needs has been erased.';
    END IF;
END $$;

-- Raises unless a caller may have a run's text. `principals` are the caller's keys in `grants`, or null for
-- the admin token; `knows_erased` is whether the caller's copy of the run was read after its erasure.
CREATE FUNCTION check_access(
    run text, principals text[], roles integer[], groups text[], shown integer[], knows_erased boolean
) RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM runs JOIN corpora ON corpora.id = runs.corpus
        WHERE runs.name = run COLLATE "C" AND NOT deleted AND (principals IS NULL OR EXISTS (
            SELECT FROM grants WHERE principal_key = ANY (principals COLLATE "C")
            AND grants.corpus IN (corpora.id, '*') AND role = ANY (roles))))
    THEN
        RAISE SQLSTATE 'LS003' USING DETAIL = run,
            MESSAGE = 'The caller may no longer search this corpus, or it was deleted.';
    ELSIF EXISTS (SELECT FROM versions WHERE version = ANY (shown) AND NOT readable(readers, own_readers, groups)) THEN
        RAISE SQLSTATE 'LS003' USING DETAIL = run, MESSAGE = 'The run showed a document that the caller may not read.';
    ELSIF NOT knows_erased AND EXISTS (SELECT FROM runs WHERE name = run COLLATE "C" AND erased IS NOT NULL) THEN
        RAISE SQLSTATE 'LS001' USING DETAIL = run, MESSAGE = 'Text that this run showed has been erased.';
    END IF;
END $$;
