-- Views for auditors who use psql. Reading them is not recorded.

CREATE SCHEMA audit;

-- jsonb refuses NUL, so these views show it as U+FFFD.
CREATE FUNCTION audit.parsed(body bytea) RETURNS jsonb LANGUAGE sql IMMUTABLE STRICT
RETURN regexp_replace(convert_from(body, 'UTF8'), '(?<!\\)((?:\\\\)*)\\u0000', '\1\\ufffd', 'g')::jsonb;

CREATE VIEW audit.events AS
SELECT e.stream, e.seq, l.position, (r.record ->> 'time')::timestamptz AS time, callers.name AS caller,
       (SELECT key FROM jsonb_each(r.record) WHERE jsonb_typeof(value) = 'object' AND key <> 'request') AS fact,
       r.record, audit.parsed(c.body) AS content
FROM events e
CROSS JOIN LATERAL (SELECT audit.parsed(e.record) AS record) r
LEFT JOIN contents c USING (stream, seq)
LEFT JOIN log l USING (stream, seq)
LEFT JOIN callers ON callers.actor = r.record ->> 'actor';

CREATE VIEW audit.runs AS
SELECT r.name AS run, corpora.name AS corpus, callers.name AS caller, r.policy, r.state, r.created, r.ended,
       audit.parsed(c.body) ->> 'query' AS query, r.suspects, r.fork_of, r.rollout_of, r.erased
FROM runs r
JOIN corpora ON corpora.id = r.corpus
LEFT JOIN callers USING (actor)
LEFT JOIN contents c ON (c.stream, c.seq) = (r.name, 1);

CREATE VIEW audit.documents AS
SELECT v.version, corpora.name AS corpus, audit.parsed(c.body) ->> 'id' AS document,
       audit.parsed(c.body) ->> 'title' AS title, v.created, v.valid_from, v.valid_to, v.erased
FROM versions v
JOIN corpora ON corpora.id = v.corpus
LEFT JOIN contents c ON (c.stream, c.seq) = (v.corpus, v.valid_from);

CREATE VIEW audit.exposures AS
SELECT d.corpus, d.document, d.version, e.run, bool_or(d.version = ANY (e.shown)) AS shown,
       bool_or(d.version = ANY (e.pruned)) AS pruned, bool_or(d.version = ANY (e.returned)) AS returned
FROM audit.documents d
JOIN exposures e ON e.shown @> ARRAY[d.version] OR e.passed_over @> ARRAY[d.version]
GROUP BY d.corpus, d.document, d.version, e.run;

CREATE VIEW audit.prunes AS
SELECT p.run, p.turn, p.chunk, audit.parsed(s.body) ->> 'document' AS document,
       audit.parsed(s.body) ->> 'text' AS text, verdicts.relevant
FROM prunes p
LEFT JOIN passages s
    ON (s.version, s.chunk) = (split_part(p.chunk, '_', 1)::integer, split_part(p.chunk, '_', 2)::integer)
LEFT JOIN verdicts ON (verdicts.run, verdicts.chunk) = (p.run, p.chunk);
