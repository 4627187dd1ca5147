-- Set on each version that its document had when it was deleted.
ALTER TABLE versions ADD deleted boolean NOT NULL DEFAULT false;
-- A version that neither a successor nor an erasure ended was ended by a deletion.
UPDATE versions v SET deleted = true FROM versions ended
WHERE ended.document_key = v.document_key AND v.valid_from < ended.valid_to
AND NOT EXISTS (SELECT FROM versions WHERE (document_key, valid_from) = (ended.document_key, ended.valid_to))
AND NOT EXISTS (SELECT FROM erasures WHERE (corpus, seq) = (ended.corpus, ended.valid_to));
CREATE INDEX ON versions (corpus) WHERE deleted;

-- Set on each version of a document whose later version a restore has lost, until it gets another.
ALTER TABLE versions ADD outdated boolean NOT NULL DEFAULT false;

-- The one rule for reading. Null `groups` pass any readers, and `with_deleted` is for the audit role.
CREATE FUNCTION may_read(version versions, groups text[], with_deleted boolean) RETURNS boolean IMMUTABLE
RETURN (groups IS NULL OR readable(version.readers, version.own_readers, groups))
    AND (with_deleted OR NOT version.deleted);

-- Keyed hashes of erased texts, which no ingest may bring back.
CREATE TABLE barred_texts (text_key text COLLATE "C" PRIMARY KEY);

-- The documents that a recovery gave readers. A restore may have lost every version of one.
CREATE TABLE restricted_documents (document_key text COLLATE "C" PRIMARY KEY);

-- Names as selectors compare them. So from now on are `runs.labels`.
ALTER TABLE users ADD caseless text COLLATE "C";
CREATE INDEX ON users (caseless);
ALTER TABLE callers ADD caseless text COLLATE "C";
CREATE INDEX ON callers (caseless);

-- A delegate's empty list of groups meant any, and those grants keep their reach.
ALTER TABLE grants ADD any_group boolean NOT NULL DEFAULT false;
UPDATE grants SET any_group = true WHERE role = 6 AND groups = '{}';

ALTER TABLE api_keys ADD expires timestamptz;
-- Each name that an API key has had, with the generation of its latest.
CREATE TABLE key_names (name text PRIMARY KEY, generation integer NOT NULL);

CREATE FUNCTION check_key(key text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM api_keys WHERE id = key COLLATE "C" AND coalesce(expires > now(), true)) THEN
        RAISE SQLSTATE 'LS003' USING MESSAGE = 'The API key of this call has been revoked, or has expired.';
    END IF;
END $$;

GRANT SELECT, INSERT, UPDATE, DELETE ON barred_texts, restricted_documents, key_names TO leafscar_serve;
-- A recovery moves it past every number that was given before the restore.
GRANT SELECT, UPDATE ON SEQUENCE version_numbers TO leafscar_serve;

-- A replica of an earlier revision would show auditors what is now withheld, and erase what is now held.
DELETE FROM compatible_revisions;
