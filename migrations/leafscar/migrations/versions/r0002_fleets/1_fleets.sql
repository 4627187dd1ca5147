-- The revisions whose releases may serve this schema. `migrate` adds the one that it brings the schema to.
-- A revision that earlier releases cannot serve beside must delete their rows.
CREATE TABLE compatible_revisions (revision text PRIMARY KEY);
GRANT SELECT ON compatible_revisions TO leafscar_serve;

-- A run's age is told by this clock alone, since the replicas' may differ.
ALTER TABLE leases ADD began timestamptz NOT NULL DEFAULT now();
UPDATE leases SET began = created FROM runs WHERE name = run;

-- Why the last attempt to bring the index up to date failed, until one succeeds.
ALTER TABLE search_indexes ADD trouble text;

-- A commit does not wait here for an erasure, for it would hold a connection that other corpora need.
CREATE OR REPLACE FUNCTION check_not_erased(corpus text, shown integer[], parent text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock_shared(hashtextextended('erasure ' || corpus, 0)) THEN
        RAISE SQLSTATE 'LS004' USING MESSAGE = 'An erasure is under way in this corpus. Try again.';
    ELSIF EXISTS (SELECT FROM versions WHERE version = ANY (shown) AND erased)
        OR EXISTS (SELECT FROM runs WHERE name = parent COLLATE "C" AND erased IS NOT NULL)
    THEN
        RAISE SQLSTATE 'LS001' USING MESSAGE = 'Text that this run needs has been erased.';
    END IF;
END $$;
