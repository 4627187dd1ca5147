-- Each is null unless the run is a test.
ALTER TABLE runs ADD backtest text COLLATE "C", ADD repeats text COLLATE "C";
CREATE INDEX ON runs (backtest) WHERE backtest IS NOT NULL;
CREATE INDEX ON runs (repeats) WHERE repeats IS NOT NULL;

-- Where the events of each backtest are, on its corpus's stream of backtests.
CREATE TABLE backtests (
    corpus text COLLATE "C", seq integer, id text COLLATE "C" NOT NULL, is_start boolean NOT NULL,
    PRIMARY KEY (corpus, seq));
CREATE INDEX ON backtests (id);
GRANT SELECT, INSERT, UPDATE, DELETE ON backtests TO leafscar_serve;

-- A test is kept for as long as the run that it repeats, so that a backtest puts off no disposal.
CREATE OR REPLACE FUNCTION kept_until(run runs) RETURNS timestamptz STABLE
RETURN coalesce((SELECT created FROM runs WHERE name = run.repeats), run.created) + make_interval(hours => 24 * (
    SELECT nullif(max(retention_days), 0) FROM corpora WHERE id = ANY (run.corpus || run.other_corpora)));

CREATE OR REPLACE VIEW audit.runs AS
SELECT r.name AS run, corpora.name AS corpus, callers.name AS caller, r.policy, r.state, r.created, r.ended,
       audit.parsed(c.body) ->> 'query' AS query, r.suspects, r.fork_of, r.rollout_of, r.erased,
       coalesce(users.name, r.user_id) AS user_name, audit.parsed(c.body) -> 'labels' AS labels,
       audit.parsed(c.body) ->> 'purpose' AS purpose,
       ARRAY(SELECT name FROM corpora WHERE id = ANY (r.other_corpora)) AS other_corpora,
       r.conversation, r.follows[1] AS follows, r.backtest, r.repeats
FROM runs r
JOIN corpora ON corpora.id = r.corpus
LEFT JOIN callers USING (actor)
LEFT JOIN users ON users.id = r.user_id
LEFT JOIN contents c ON (c.stream, c.seq) = (r.name, 1);

-- A replica of an earlier revision would erase a run and leave its tests.
DELETE FROM compatible_revisions;
