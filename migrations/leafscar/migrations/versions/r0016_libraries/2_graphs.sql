-- A new table has no HNSW index. Building one over all rows is five times as fast as adding them one by one, so the
-- service first lets the table fill, and then rewrites it as a purge does.
CREATE OR REPLACE FUNCTION create_vectors(name text, dimensions integer) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    EXECUTE format(
        'CREATE TABLE IF NOT EXISTS vectors.%I (version integer, chunk integer, part integer,
            embedding halfvec(%s) NOT NULL, PRIMARY KEY (version, chunk, part))', name, dimensions);
    EXECUTE format('GRANT SELECT, INSERT, DELETE ON vectors.%I TO leafscar_serve', name);
END $$;

-- Under a megabyte, reading the whole table is as fast as any index.
CREATE FUNCTION needs_graph(name text) RETURNS boolean STABLE
RETURN to_regclass(format('vectors.%I', name || '_hnsw')) IS NULL
    AND coalesce(pg_table_size(to_regclass(format('vectors.%I', name))) >= 1 << 20, false);

-- The serving role may rewrite a table of vectors, and no other.
CREATE FUNCTION purge.step_of_vectors(name text, step text) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = public, pg_temp
RETURN purge.step(format('vectors.%I', name)::regclass, step);

REVOKE EXECUTE ON FUNCTION purge.step_of_vectors FROM PUBLIC;
GRANT USAGE ON SCHEMA purge TO leafscar_serve;
GRANT EXECUTE ON FUNCTION purge.clear, purge.step_of_vectors TO leafscar_serve;

-- For a user who may read only a few of many documents, whose vectors are then scanned exactly.
CREATE INDEX ON versions USING gin (readers) WITH (gin_pending_list_limit = 64);
