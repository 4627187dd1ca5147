-- Tables that commands check. Each is written in the transaction of the event that changes it.

CREATE EXTENSION IF NOT EXISTS vector;
CREATE EXTENSION IF NOT EXISTS pg_trgm;

CREATE TABLE corpora (
    id text COLLATE "C" PRIMARY KEY,  -- corpora/{id}, which is also its stream
    name text COLLATE "C" NOT NULL,
    embedder text NOT NULL,
    dimensions integer NOT NULL,
    analyzer text NOT NULL,
    created timestamptz NOT NULL,
    version integer NOT NULL DEFAULT 1,  -- The seq of its stream's last event.
    deleted boolean NOT NULL DEFAULT false,
    retention_days integer NOT NULL DEFAULT 0
);
CREATE INDEX ON corpora (name);

-- A version's id, title and metadata are in the content of event `valid_from` of its corpus's stream.
CREATE TABLE versions (
    version integer PRIMARY KEY,
    corpus text COLLATE "C" NOT NULL,
    document_key text COLLATE "C" NOT NULL,
    chunks integer NOT NULL,
    created timestamptz NOT NULL,
    valid_from integer NOT NULL,
    valid_to integer,
    changed integer NOT NULL,  -- The corpus version that the index must reach to reflect this row.
    readers text[] NOT NULL,   -- The document's readers now, whichever version this is.
    own_readers text[] NOT NULL,  -- Those that this version came with.
    facets text[] COLLATE "C" NOT NULL,
    erased boolean NOT NULL DEFAULT false
);
CREATE INDEX ON versions (document_key);
CREATE INDEX ON versions (corpus, version);
CREATE INDEX ON versions (corpus, changed);
CREATE INDEX ON versions USING gin (facets);

-- Narrowing a document's readers reaches its old versions, but widening them does not.
CREATE FUNCTION readable(readers text[], own_readers text[], groups text[]) RETURNS boolean IMMUTABLE
RETURN (readers = '{}' OR readers && groups) AND (own_readers = '{}' OR own_readers && groups);

CREATE TABLE runs (
    name text COLLATE "C" PRIMARY KEY,
    corpus text COLLATE "C" NOT NULL,
    actor text COLLATE "C" NOT NULL,
    policy text NOT NULL,
    created timestamptz NOT NULL,
    fork_of text COLLATE "C",
    rollout_of text COLLATE "C",
    state text NOT NULL DEFAULT 'running',
    ended timestamptz,
    suspects integer NOT NULL DEFAULT 0,
    erased text CHECK (erased IN ('redacted', 'whole'))
);
CREATE INDEX ON runs (created, name);
CREATE INDEX ON runs (corpus, created, name);
CREATE INDEX ON runs (actor, created, name);
CREATE INDEX ON runs (fork_of) WHERE fork_of IS NOT NULL;
CREATE INDEX ON runs (rollout_of) WHERE rollout_of IS NOT NULL;

-- Request ids, but for those of runs: a run's name is derived from its request id.
CREATE TABLE requests (key text PRIMARY KEY, stream text COLLATE "C" NOT NULL, seq integer NOT NULL);

CREATE TABLE callers (actor text COLLATE "C" PRIMARY KEY, name text NOT NULL);

CREATE TABLE grants (
    principal_key text COLLATE "C",
    corpus text COLLATE "C",  -- Or '*'.
    role integer,
    principal text COLLATE "C" NOT NULL,
    PRIMARY KEY (principal_key, corpus, role)
);

CREATE TABLE api_keys (
    id text COLLATE "C" PRIMARY KEY,
    secret_key text NOT NULL,
    name text NOT NULL,
    groups text[] NOT NULL,
    created timestamptz NOT NULL
);

CREATE TABLE holds (
    id text COLLATE "C" PRIMARY KEY,
    corpus text COLLATE "C" NOT NULL,
    document_key text COLLATE "C",
    run text COLLATE "C",
    seq integer NOT NULL
);

CREATE TABLE erasures (
    id text PRIMARY KEY,
    corpus text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    document_key text COLLATE "C",
    versions integer[] NOT NULL,
    runs text[] COLLATE "C" NOT NULL,
    UNIQUE (corpus, seq)
);
CREATE INDEX ON erasures (document_key);

CREATE TABLE draws (run text COLLATE "C", chunk text, sample text, PRIMARY KEY (run, chunk, sample));
-- Judgments of drawn prunes alone.
CREATE TABLE verdicts (run text COLLATE "C", chunk text, relevant boolean NOT NULL, PRIMARY KEY (run, chunk));

CREATE TABLE recoveries (epoch integer PRIMARY KEY);

-- Tables that only audits read. The sealer writes them, in the transaction that gives the log position.

-- One row an event, of document versions. `shown` includes the pruned and the returned, and
-- `passed_over` the other candidates. There are many more of those, and most questions need not read them.
CREATE TABLE exposures (
    run text COLLATE "C" NOT NULL,
    passed_over integer[] NOT NULL,
    shown integer[] NOT NULL,
    pruned integer[] NOT NULL,
    returned integer[] NOT NULL
);
CREATE INDEX ON exposures USING gin (shown) WITH (gin_pending_list_limit = 64);
CREATE INDEX ON exposures USING gin (passed_over) WITH (gin_pending_list_limit = 256);

CREATE TABLE prunes (run text COLLATE "C", chunk text, turn integer NOT NULL, PRIMARY KEY (run, chunk));

CREATE TABLE totals (policy text, name text, value bigint NOT NULL, PRIMARY KEY (policy, name));

-- Nodes of the Merkle tree from level 4 up. Lower ones are cheap to hash again from the log.
CREATE TABLE tree (level integer, index bigint, hash bytea NOT NULL, PRIMARY KEY (level, index));

-- Indexes over passages.

CREATE TABLE chunks (version integer, chunk integer, folded text NOT NULL, PRIMARY KEY (version, chunk));
CREATE INDEX ON chunks USING gin (folded gin_trgm_ops);

-- How far each corpus's OpenSearch index has got. A rebuild starts a new generation.
CREATE TABLE search_indexes (corpus text COLLATE "C" PRIMARY KEY, generation text NOT NULL, version integer NOT NULL);

-- Each corpus has its own vector table: an HNSW graph shared with a large corpus loses a small one.
CREATE SCHEMA vectors;

CREATE FUNCTION create_vectors(name text, dimensions integer) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    EXECUTE format(
        'CREATE TABLE IF NOT EXISTS vectors.%I (version integer, chunk integer, part integer,
            embedding halfvec(%s) NOT NULL, PRIMARY KEY (version, chunk, part))', name, dimensions);
    EXECUTE format(
        'CREATE INDEX IF NOT EXISTS %I ON vectors.%I USING hnsw (embedding halfvec_ip_ops)', name || '_hnsw', name);
    EXECUTE format('GRANT SELECT, INSERT, DELETE ON vectors.%I TO leafscar_serve', name);
END $$;
