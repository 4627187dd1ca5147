-- Sign-ins, and the links that begin one. Like the queue, they are not derived from events.
CREATE TABLE sessions (
    id text COLLATE "C" PRIMARY KEY,
    proof text NOT NULL,  -- A keyed hash of its secret and of the rest of the row, which so cannot be edited.
    is_link boolean NOT NULL,
    principal text NOT NULL,
    groups text[] NOT NULL,
    credential text NOT NULL,  -- The API key or admin token that it ends with, if it came from one.
    expires timestamptz NOT NULL
);
CREATE INDEX ON sessions (expires);

ALTER TABLE runs ADD words text[] COLLATE "C";  -- Of its query. Null once that is erased.
CREATE INDEX ON runs USING gin (words) WITH (gin_pending_list_limit = 64);

-- By the day, in UTC, on which each run began. The sealer writes it.
CREATE TABLE days (
    corpus text COLLATE "C",
    day date,
    runs bigint NOT NULL,
    prunes bigint NOT NULL,
    suspects bigint NOT NULL,
    PRIMARY KEY (corpus, day)
);

INSERT INTO days
SELECT corpus, (created AT TIME ZONE 'UTC')::date, count(*) FILTER (WHERE rollout_of IS NULL),
       sum((SELECT coalesce(sum(pruned), 0) FROM progress WHERE run = name AND pruned > 0)),
       sum((SELECT count(*) FROM suspects WHERE run = name))
FROM runs JOIN log ON (stream, seq) = (name, 1)
GROUP BY 1, 2;
DELETE FROM days WHERE runs + prunes + suspects = 0;

GRANT SELECT, INSERT, UPDATE, DELETE ON sessions, days TO leafscar_serve;

DELETE FROM compatible_revisions;
