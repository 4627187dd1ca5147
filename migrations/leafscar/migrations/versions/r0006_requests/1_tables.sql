-- The name behind each pseudonym. Null once it is erased; the same person would then get a new one.
CREATE TABLE users (id text COLLATE "C" PRIMARY KEY, corpus text COLLATE "C" NOT NULL, name text COLLATE "C");
CREATE INDEX ON users (name, corpus);

ALTER TABLE runs
    ADD user_id text COLLATE "C",
    ADD labels text[] COLLATE "C";  -- Each is a JSON array of its key and value. Null for none, and once erased.
CREATE INDEX ON runs (user_id, created, name) WHERE user_id IS NOT NULL;
CREATE INDEX ON runs USING gin (labels) WITH (gin_pending_list_limit = 64) WHERE labels IS NOT NULL;

ALTER TABLE grants ADD groups text[] NOT NULL DEFAULT '{}';  -- Those that a delegate may vouch for; empty for any.

-- The versions that answer `seq` of a run cites.
CREATE TABLE citations (
    version integer, run text COLLATE "C", seq integer, created timestamptz NOT NULL, PRIMARY KEY (version, run, seq)
);
CREATE INDEX ON versions (corpus, version) WHERE valid_to IS NOT NULL;

-- Events outside documents and runs whose content may name a person: a user's name, a request's terms, a hold's scope.
CREATE TABLE notes (
    stream text COLLATE "C",
    seq integer,
    corpus text COLLATE "C",  -- Null for a request about every corpus.
    PRIMARY KEY (stream, seq)
);

ALTER TABLE holds
    ADD scoped boolean NOT NULL DEFAULT false,  -- Its selectors are in the event before `seq`.
    ADD with_runs boolean NOT NULL DEFAULT false;

ALTER TABLE erasures
    ADD document_keys text[] COLLATE "C" NOT NULL DEFAULT '{}',
    ADD notes text[] COLLATE "C" NOT NULL DEFAULT '{}';  -- Each as STREAM#SEQ.
CREATE INDEX ON erasures USING gin (document_keys);
CREATE INDEX ON erasures USING gin (notes);

-- The review queue is the suspects, which the sealer writes, less what anyone has judged.
CREATE TABLE suspects (run text COLLATE "C", chunk text, strength real NOT NULL, PRIMARY KEY (run, chunk));
CREATE TABLE judged (run text COLLATE "C", chunk text, PRIMARY KEY (run, chunk));

GRANT SELECT, INSERT, UPDATE, DELETE ON users, citations, notes, suspects, judged TO leafscar_serve;

-- A replica of an earlier revision would erase a run and leave its answers.
DELETE FROM compatible_revisions;
