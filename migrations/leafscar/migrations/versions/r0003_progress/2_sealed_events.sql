-- The rows that `projections.audit` gives for the events that are sealed already.

CREATE FUNCTION pg_temp.progress_of(run text, seq integer, stored bytea) RETURNS SETOF progress
LANGUAGE plpgsql ROWS 1 AS $$
DECLARE
    event jsonb;
    added progress;
BEGIN
    event := audit.parsed(stored);
    added.run := run;
    added.seq := seq;
    added.redactable := event ? 'commitment' AND event #> '{promptIssued,turn}' IS DISTINCT FROM '1';
    CASE
        WHEN event -> 'runStarted' ? 'fork' THEN
            added.fork_seq := event #>> '{runStarted,fork,seq}';
            added.redactable := NULL;
        WHEN event ? 'promptIssued' THEN
            added.turns := 1;
        WHEN event ? 'modelAttemptFailed' THEN
            NULL;
        WHEN event ? 'modelResponded' THEN
            added.input_tokens := coalesce(event #>> '{modelResponded,usage,inputTokens}', '0');
            added.output_tokens := coalesce(event #>> '{modelResponded,usage,outputTokens}', '0');
            added.cached_tokens := coalesce(event #>> '{modelResponded,usage,cachedTokens}', '0');
        WHEN event ? 'toolCallFinished' THEN
            added.shown := ARRAY(SELECT jsonb_array_elements(event #> '{toolCallFinished,shown}') ->> 'id');
        WHEN event ? 'chunksPruned' THEN
            added.pruned := coalesce(jsonb_array_length(event #> '{chunksPruned,chunks}'), 0);
        WHEN event ? 'chunksRestored' THEN
            added.pruned := -coalesce(jsonb_array_length(event #> '{chunksRestored,chunks}'), 0);
        ELSE
            RETURN;
    END CASE;
    RETURN NEXT added;
EXCEPTION WHEN data_exception THEN
    RETURN;  -- A garbled record is for `audit verify` to report, and must not stop an upgrade.
END $$;

INSERT INTO progress
SELECT added.* FROM events JOIN log USING (stream, seq), pg_temp.progress_of(stream, seq, record) AS added
WHERE starts_with(stream, 'runs/');

DROP FUNCTION pg_temp.progress_of;
