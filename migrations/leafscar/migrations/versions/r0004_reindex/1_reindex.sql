ALTER TABLE corpora
    ADD chunk_tokens integer NOT NULL DEFAULT 0,
    ADD vectors text,  -- Its table in the schema `vectors`, where that is not named after its id.
    ADD settings_seq integer NOT NULL DEFAULT 1;  -- The event that gave it its embedder.

-- `chunks` counts a version's present chunks, which are numbered from `first_chunk`. Earlier ones stay for replay.
ALTER TABLE versions ADD first_chunk integer NOT NULL DEFAULT 0, ADD chunk_tokens integer NOT NULL DEFAULT 0;

-- An index that is being built beside the one in use.
ALTER TABLE search_indexes ADD next_generation text;

CREATE FUNCTION drop_vectors(name text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    EXECUTE format('DROP TABLE IF EXISTS vectors.%I', name);
END $$;
REVOKE EXECUTE ON FUNCTION drop_vectors FROM PUBLIC;
GRANT EXECUTE ON FUNCTION drop_vectors TO leafscar_serve;
