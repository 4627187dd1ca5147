CREATE OR REPLACE VIEW audit.runs AS
SELECT r.name AS run, corpora.name AS corpus, callers.name AS caller, r.policy, r.state, r.created, r.ended,
       audit.parsed(c.body) ->> 'query' AS query, r.suspects, r.fork_of, r.rollout_of, r.erased,
       coalesce(users.name, r.user_id) AS user_name, audit.parsed(c.body) -> 'labels' AS labels,
       audit.parsed(c.body) ->> 'purpose' AS purpose
FROM runs r
JOIN corpora ON corpora.id = r.corpus
LEFT JOIN callers USING (actor)
LEFT JOIN users ON users.id = r.user_id
LEFT JOIN contents c ON (c.stream, c.seq) = (r.name, 1);

CREATE VIEW audit.answers AS
SELECT record #>> '{answerRecorded,run}' AS run, seq AS number, time, content ->> 'text' AS text,
       content -> 'citations' AS citations, record #> '{answerRecorded,citations}' AS verdicts
FROM audit.events WHERE starts_with(stream, 'answers/');

GRANT SELECT ON audit.answers TO leafscar_audit;
