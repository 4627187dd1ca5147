-- A moment in a zone gains a facet for its day as written, as `projections.facets` gives it.

CREATE FUNCTION pg_temp.metadata_in(stored bytea) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN audit.parsed(stored) -> 'metadata';
EXCEPTION WHEN data_exception THEN
    RETURN NULL;  -- A garbled content is for `audit verify` to report, and must not stop an upgrade.
END $$;

WITH gained AS (
    SELECT version, array_agg(key || chr(31) || 'w' || left(value, 10)) AS facets
    FROM versions JOIN contents ON (stream, seq) = (corpus, valid_from), jsonb_each_text(pg_temp.metadata_in(body))
    WHERE NOT erased AND key COLLATE "C" ~ '^[ -~]{1,200}$'
    AND value COLLATE "C" ~ '^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.]{5,18}[+-](?!00:?00)[0-9]{2}:?[0-9]{2}$'
    GROUP BY version)
UPDATE versions v SET facets = ARRAY(SELECT DISTINCT f COLLATE "C" FROM unnest(v.facets || gained.facets) AS f ORDER BY 1)
FROM gained WHERE v.version = gained.version;
