-- Each is null for a run that searches one corpus and follows nothing.
ALTER TABLE runs
    ADD other_corpora text[] COLLATE "C",  -- Those that govern it besides `corpus`: its own, and its conversation's.
    ADD conversation text COLLATE "C",
    ADD follows text[] COLLATE "C";
CREATE INDEX ON runs USING gin (other_corpora) WITH (gin_pending_list_limit = 64) WHERE other_corpora IS NOT NULL;
CREATE INDEX ON runs (conversation) WHERE conversation IS NOT NULL;

ALTER TABLE days ADD other_corpora text[] COLLATE "C" NOT NULL DEFAULT '{}',
    DROP CONSTRAINT days_pkey, ADD PRIMARY KEY (corpus, day, other_corpora);

CREATE FUNCTION is_governed_by(run runs, corpus text) RETURNS boolean IMMUTABLE
RETURN run.corpus = corpus OR run.other_corpora @> ARRAY[corpus];

-- The end of the longest retention period among the run's corpora. Null if none of them has one.
CREATE FUNCTION kept_until(run runs) RETURNS timestamptz STABLE
RETURN run.created + make_interval(hours => 24 * (
    SELECT nullif(max(retention_days), 0) FROM corpora WHERE id = ANY (run.corpus || run.other_corpora)));

-- Whether a caller, by its keys in `grants`, has one of the roles on each of the corpora.
CREATE FUNCTION has_role(principals text[], roles integer[], corpora text[]) RETURNS boolean STABLE
RETURN NOT EXISTS (SELECT FROM unnest(corpora) AS wanted WHERE NOT EXISTS (
    SELECT FROM grants WHERE principal_key = ANY (principals) AND corpus IN (wanted, '*') AND role = ANY (roles)));

CREATE OR REPLACE FUNCTION check_access(
    run text, principals text[], roles integer[], groups text[], shown integer[], knows_erased boolean
) RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF NOT coalesce((
        SELECT bool_and(NOT deleted AND (principals IS NULL OR EXISTS (
            SELECT FROM grants WHERE principal_key = ANY (principals COLLATE "C")
            AND grants.corpus IN (corpora.id, '*') AND role = ANY (roles))))
        FROM runs JOIN corpora ON corpora.id = ANY (runs.corpus || runs.other_corpora)
        WHERE runs.name = run COLLATE "C"), false)
    THEN
        RAISE SQLSTATE 'LS003' USING DETAIL = run,
            MESSAGE = 'The caller may no longer search this corpus, or it was deleted.';
    ELSIF EXISTS (SELECT FROM versions WHERE version = ANY (shown) AND NOT may_read(versions, groups, true)) THEN
        RAISE SQLSTATE 'LS003' USING DETAIL = run, MESSAGE = 'The run showed a document that the caller may not read.';
    ELSIF NOT knows_erased AND EXISTS (SELECT FROM runs WHERE name = run COLLATE "C" AND erased IS NOT NULL) THEN
        RAISE SQLSTATE 'LS001' USING DETAIL = run, MESSAGE = 'Text that this run showed has been erased.';
    END IF;
END $$;

-- A replica of an earlier revision would erase a run and leave what followed it.
DELETE FROM compatible_revisions;
