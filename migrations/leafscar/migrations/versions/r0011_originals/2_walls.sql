-- A wall is a denied name, in a form that no group has. `own_walls` came with the version, and `walls` adds those that
-- its document has now. A caller's `groups` hold each of their names twice: as it is, and as a wall.
ALTER TABLE versions
    ADD walls text[] COLLATE "C" NOT NULL DEFAULT '{}', ADD own_walls text[] COLLATE "C" NOT NULL DEFAULT '{}';
CREATE INDEX ON versions (corpus, source) WHERE valid_to IS NULL AND walls = '{}';
CREATE INDEX ON versions (file) WHERE walls <> '{}';
CREATE INDEX ON versions (likeness) WHERE walls <> '{}';

ALTER TABLE restricted_documents
    ADD had_readers boolean NOT NULL DEFAULT false, ADD had_denied boolean NOT NULL DEFAULT false;

CREATE OR REPLACE FUNCTION may_read(version versions, groups text[], with_deleted boolean) RETURNS boolean IMMUTABLE
RETURN (groups IS NULL OR (readable(version.readers, version.own_readers, groups)
                           AND (version.walls = '{}' OR NOT version.walls && groups)))
    AND (with_deleted OR NOT version.deleted);

CREATE OR REPLACE FUNCTION check_access(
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
    ELSIF EXISTS (SELECT FROM versions WHERE version = ANY (shown) AND NOT may_read(versions, groups, true)) THEN
        RAISE SQLSTATE 'LS003' USING DETAIL = run, MESSAGE = 'The run showed a document that the caller may not read.';
    ELSIF NOT knows_erased AND EXISTS (SELECT FROM runs WHERE name = run COLLATE "C" AND erased IS NOT NULL) THEN
        RAISE SQLSTATE 'LS001' USING DETAIL = run, MESSAGE = 'Text that this run showed has been erased.';
    END IF;
END $$;

-- A replica of an earlier revision would let the denied read.
DELETE FROM compatible_revisions;
