CREATE OR REPLACE VIEW audit.runs AS
SELECT r.name AS run, corpora.name AS corpus, callers.name AS caller, r.policy, r.state, r.created, r.ended,
       audit.parsed(c.body) ->> 'query' AS query, r.suspects, r.fork_of, r.rollout_of, r.erased,
       coalesce(users.name, r.user_id) AS user_name, audit.parsed(c.body) -> 'labels' AS labels,
       audit.parsed(c.body) ->> 'purpose' AS purpose,
       ARRAY(SELECT name FROM corpora WHERE id = ANY (r.other_corpora)) AS other_corpora,
       r.conversation, r.follows[1] AS follows
FROM runs r
JOIN corpora ON corpora.id = r.corpus
LEFT JOIN callers USING (actor)
LEFT JOIN users ON users.id = r.user_id
LEFT JOIN contents c ON (c.stream, c.seq) = (r.name, 1);

CREATE OR REPLACE VIEW audit.answers AS
SELECT record #>> '{answerRecorded,run}' AS run, seq AS number, time, content ->> 'text' AS text,
       content -> 'citations' AS citations, record #> '{answerRecorded,citations}' AS verdicts,
       content ->> 'model' AS model, content ->> 'prompt' AS prompt,
       content -> 'unsupportedFigures' AS unsupported_figures
FROM audit.events WHERE starts_with(stream, 'answers/');

CREATE VIEW audit.feedback AS
SELECT record -> fact ->> 'run' AS run, coalesce((record -> fact -> 'answer')::integer, 0) AS answer, time, caller,
       record -> fact ->> 'rating' AS rating, record -> fact ->> 'assessment' AS assessment,
       content ->> 'comment' AS comment
FROM audit.events WHERE starts_with(stream, 'feedback/');

GRANT SELECT ON audit.feedback TO leafscar_audit;
