-- What each version of a long document is known by. `keys` are hashes of words, and differ from corpus to corpus.
CREATE TABLE cards (
    version integer PRIMARY KEY,
    corpus text COLLATE "C" NOT NULL,
    valid_from integer NOT NULL,
    valid_to integer,
    keys integer[] NOT NULL,
    places bytea NOT NULL,     -- For each key, where the document has it.
    leads integer[] NOT NULL,  -- The keys that its file or one of its folders starts with.
    year smallint NOT NULL,
    quarter smallint NOT NULL
);
-- Only a search of the past reads the earlier versions' cards, however many they become.
CREATE INDEX ON cards USING gin (keys) WITH (gin_pending_list_limit = 64) WHERE valid_to IS NULL;
CREATE INDEX ON cards USING gin (keys) WITH (gin_pending_list_limit = 64) WHERE valid_to IS NOT NULL;
CREATE INDEX ON cards (corpus, valid_to) WHERE valid_to IS NOT NULL;

-- The corpus version that each corpus's cards reflect, and how many of them are current.
CREATE TABLE registers (corpus text COLLATE "C" PRIMARY KEY, version integer NOT NULL, cards integer NOT NULL);

GRANT SELECT, INSERT, UPDATE, DELETE ON cards, registers TO leafscar_serve;

-- For each key, in order, up to `most` of the versions that had it at that version of its corpus. With a limit, the
-- planner would scan the table.
CREATE FUNCTION holders_of(corpora text[], ats integer[], wanted integer[], most integer) RETURNS SETOF integer[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT ARRAY(
        SELECT version FROM cards
        WHERE keys @> ARRAY[key] AND corpus = id COLLATE "C" AND valid_from <= at AND valid_to IS NULL
        UNION ALL SELECT version FROM cards
        WHERE keys @> ARRAY[key] AND corpus = id COLLATE "C" AND valid_from <= at AND valid_to > at
        AND at < (SELECT max(valid_to) FROM cards WHERE corpus = id COLLATE "C")
        LIMIT most)
    FROM unnest(corpora, ats, wanted) WITH ORDINALITY AS asked (id, at, key, n) ORDER BY n;
END $$;
