-- Group roles, for login roles to join. Whoever migrates owns the schema.

DO $$
DECLARE name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['leafscar_serve', 'leafscar_erase', 'leafscar_audit'] LOOP
        IF to_regrole(name) IS NULL THEN
            EXECUTE format('CREATE ROLE %I NOLOGIN', name);
        END IF;
    END LOOP;
    IF NOT pg_has_role('leafscar_erase', 'leafscar_serve', 'member') THEN
        GRANT leafscar_serve TO leafscar_erase;
    END IF;
END $$;

-- Serving adds to the ledger and keeps the derived tables. It can take nothing out of the ledger.
GRANT USAGE ON SCHEMA vectors TO leafscar_serve;
GRANT USAGE ON SEQUENCE version_numbers TO leafscar_serve;
GRANT SELECT ON alembic_version TO leafscar_serve;
GRANT SELECT, INSERT ON events, contents, passages, log TO leafscar_serve;
GRANT SELECT, INSERT, UPDATE, DELETE
    ON outbox, leases, corpora, versions, runs, requests, callers, grants, api_keys, holds, erasures, draws,
       verdicts, recoveries, exposures, prunes, totals, tree, chunks, search_indexes
    TO leafscar_serve;
REVOKE EXECUTE ON FUNCTION create_vectors FROM PUBLIC;
GRANT EXECUTE ON FUNCTION create_vectors TO leafscar_serve;

GRANT DELETE ON contents, passages TO leafscar_erase;

GRANT USAGE ON SCHEMA audit TO leafscar_audit;
GRANT SELECT ON ALL TABLES IN SCHEMA audit TO leafscar_audit;
