-- The rows that the projections give for the suspects and the judgments that are on record already.

CREATE FUNCTION pg_temp.listed(stored bytea, VARIADIC path text[]) RETURNS SETOF jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT jsonb_array_elements(audit.parsed(stored) #> path);
EXCEPTION WHEN data_exception THEN
    RETURN;  -- A garbled record is for `audit verify` to report, and must not stop an upgrade.
END $$;

INSERT INTO suspects
SELECT name, suspect ->> 'chunk', coalesce((suspect ->> 'score')::real, 0)
FROM runs,
     LATERAL (SELECT * FROM events WHERE stream = name ORDER BY seq DESC LIMIT 1) AS last JOIN log USING (stream, seq),
     pg_temp.listed(record, 'runCompleted', 'suspects') AS suspect
WHERE runs.suspects > 0
ON CONFLICT DO NOTHING;

INSERT INTO judged
SELECT audit.parsed(record) #>> '{judgmentRecorded,run}', chunk #>> '{}'
FROM corpora JOIN events ON stream = corpora.id || '/reviews',
     pg_temp.listed(record, 'judgmentRecorded', 'chunks') AS chunk
ON CONFLICT DO NOTHING;

DROP FUNCTION pg_temp.listed;
