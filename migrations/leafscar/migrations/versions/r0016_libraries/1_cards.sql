-- What each current long document is known by. `keys` are hashes of words, and differ from corpus to corpus.
CREATE TABLE cards (
    version integer PRIMARY KEY,
    corpus text COLLATE "C" NOT NULL,
    keys integer[] NOT NULL,
    places bytea NOT NULL,     -- For each key, where the document has it.
    leads integer[] NOT NULL,  -- The keys that its file or one of its folders starts with.
    year smallint NOT NULL,
    quarter smallint NOT NULL
);
CREATE INDEX ON cards USING gin (keys) WITH (gin_pending_list_limit = 64);

-- The corpus version that each corpus's cards reflect, and how many they are.
CREATE TABLE registers (corpus text COLLATE "C" PRIMARY KEY, version integer NOT NULL, cards integer NOT NULL);

GRANT SELECT, INSERT, UPDATE, DELETE ON cards, registers TO leafscar_serve;

-- For each key, in order, up to `most` of its corpus's versions that have it. With a limit, the planner would scan the table.
CREATE FUNCTION holders_of(corpora text[], wanted integer[], most integer) RETURNS SETOF integer[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT ARRAY(SELECT version FROM cards WHERE keys @> ARRAY[key] AND corpus = id COLLATE "C" LIMIT most)
    FROM unnest(corpora, wanted) WITH ORDINALITY AS asked (id, key, n) ORDER BY n;
END $$;
