-- What the projections give for the events that are on record already.

CREATE FUNCTION pg_temp.read(stored bytea) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN audit.parsed(stored);
EXCEPTION WHEN data_exception THEN
    RETURN NULL;  -- A garbled record is for `audit verify` to report, and must not stop an upgrade.
END $$;

-- Python drops what is finer than a microsecond, where a cast would round it.
CREATE FUNCTION pg_temp.time_of(event jsonb) RETURNS timestamptz LANGUAGE plpgsql AS $$
BEGIN
    RETURN regexp_replace(event ->> 'time', '(\.\d{6})\d+', '\1')::timestamptz;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;

CREATE TEMPORARY TABLE facts ON COMMIT DROP AS
SELECT stream, seq, event, pg_temp.time_of(event) AS created
FROM (SELECT stream, seq, pg_temp.read(record) AS event FROM events
      WHERE stream ~ '^corpora/.*/(retention|reviews)$'
      OR (starts_with(stream, 'callers/') AND position('"GetDocument"' IN record) > 0)) AS wanted;

UPDATE runs SET weak = true WHERE state = 'completed' AND (
    SELECT position('"weak"' IN record) > 0 AND pg_temp.read(record) #> '{runCompleted,weak}' = 'true'
    FROM events WHERE stream = name ORDER BY seq DESC LIMIT 1);

INSERT INTO answers SELECT replace(stream, 'answers/', 'runs/'), seq,
    position('"VERDICT_QUOTE_NOT_FOUND"' IN record) > 0 OR position('"VERDICT_NOT_RETURNED"' IN record) > 0
FROM events WHERE starts_with(stream, 'answers/');

UPDATE erasures e SET created = pg_temp.time_of(pg_temp.read(record))
FROM events WHERE (stream, events.seq) = (corpus, e.seq);

INSERT INTO hold_history
SELECT replace(stream, '/retention', ''), seq, event #>> '{holdPlaced,hold}', created
FROM facts WHERE event #>> '{holdPlaced,hold}' IS NOT NULL AND created IS NOT NULL;

UPDATE hold_history h SET released_seq = facts.seq FROM facts
WHERE id = event #>> '{holdReleased,hold}' AND facts.seq > h.seq;

INSERT INTO openings
SELECT stream, seq, event #>> '{recordRead,documentKey}', NULL, event ->> 'user', created
FROM facts WHERE event #>> '{recordRead,documentKey}' IS NOT NULL AND created IS NOT NULL;

CREATE TEMPORARY TABLE judgments ON COMMIT DROP AS
SELECT event #>> '{judgmentRecorded,run}' AS run, chunk #>> '{}' AS chunk, max(seq) AS seq,
       max(seq) FILTER (WHERE event #>> '{judgmentRecorded,sample}' <> '') AS sampled_seq
FROM facts, jsonb_path_query(event, 'lax $.judgmentRecorded.chunks[*]') AS chunk GROUP BY 1, 2;

UPDATE judged j SET seq = judgments.seq FROM judgments WHERE (judgments.run, judgments.chunk) = (j.run, j.chunk);
UPDATE verdicts v SET seq = sampled_seq FROM judgments WHERE (judgments.run, judgments.chunk) = (v.run, v.chunk);

DROP FUNCTION pg_temp.read, pg_temp.time_of;
