CREATE TABLE purged (erasure text PRIMARY KEY, time timestamptz NOT NULL);
GRANT SELECT, INSERT, UPDATE, DELETE ON purged TO leafscar_serve;

-- A deleted row stays in its table's files until chance overwrites it, and VACUUM FULL would stop every search. So a
-- purge copies a table while it is in use, and puts the copy in its place. Each step is a transaction of its own:
--
--   start    has a trigger note the key of each row that changes
--   fill     copies the table, and builds the copy's indexes
--   drain    copies the rows that have changed since
--   mirror   drains the rest, and has the trigger change the copy along with the table
--   swap     once every older snapshot has ended, so that none can tell the two apart
CREATE SCHEMA purge;
GRANT USAGE ON SCHEMA purge TO leafscar_erase;

CREATE FUNCTION purge.key_of(original regclass) RETURNS text STABLE
RETURN (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_index
        JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) WHERE indrelid = original AND indisprimary);

-- Drops the copy, and whatever a purge that was interrupted has left.
CREATE FUNCTION purge.clear() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp SET lock_timeout = '300ms' AS $$
DECLARE name regclass;
BEGIN
    DROP FUNCTION IF EXISTS purge.follow CASCADE;
    FOR name IN SELECT oid FROM pg_class WHERE relnamespace = 'purge'::regnamespace AND relkind = 'r' LOOP
        EXECUTE format('DROP TABLE %s CASCADE', name);
    END LOOP;
END $$;

CREATE FUNCTION purge.follow_with(body text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION purge.follow() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
                    SET search_path = public, pg_temp AS %L', 'BEGIN ' || body || ' RETURN NULL; END');
END $$;

-- The build is many times as fast while the graph fits in memory. It takes what it needs, but no more than the server's
-- `maintenance_work_mem` or its `shared_buffers`, whichever is larger.
CREATE FUNCTION purge.build_graph(copy regclass, name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    build text := format('CREATE INDEX %I ON %s USING hnsw (embedding halfvec_ip_ops)', name, copy);
    allowed bigint := greatest(
        pg_size_bytes(current_setting('maintenance_work_mem')), pg_size_bytes(current_setting('shared_buffers')));
BEGIN
    PERFORM set_config('maintenance_work_mem', least(allowed, 2 * pg_table_size(copy) + (96 << 20)) / 1024 || 'kB', true);
    EXECUTE build;
EXCEPTION WHEN disk_full OR out_of_memory THEN  -- Parallel workers need shared memory, and a container may have little.
    PERFORM set_config('maintenance_work_mem', allowed / 1024 || 'kB', true);
    SET LOCAL max_parallel_maintenance_workers = 0;
    EXECUTE build;
END $$;

CREATE FUNCTION purge.step(original regclass, step text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp SET lock_timeout = '300ms' AS $$
DECLARE
    key text := purge.key_of(original); name text; home regnamespace; copy text; item record; later text[] := '{}';
    statement text; changed bigint := 0;
BEGIN
    SELECT relname, relnamespace INTO name, home FROM pg_class WHERE oid = original;
    IF NOT (home = 'vectors'::regnamespace OR home = 'public'::regnamespace
            AND name IN ('contents', 'passages', 'chunks', 'cards', 'versions', 'runs', 'users')) THEN
        RAISE insufficient_privilege USING MESSAGE = format('%s holds no text to purge', original);
    END IF;
    copy := format('purge.%I', name);
    IF step = 'start' THEN
        EXECUTE format('CREATE TABLE purge.changed AS SELECT %s FROM %s WITH NO DATA', key, original);
        PERFORM purge.follow_with(format(
            'IF TG_OP <> ''INSERT'' THEN INSERT INTO purge.changed SELECT %1$s FROM (SELECT OLD.*) o; END IF;
             IF TG_OP <> ''DELETE'' THEN INSERT INTO purge.changed SELECT %1$s FROM (SELECT NEW.*) n; END IF;', key));
        EXECUTE format('CREATE TRIGGER purge AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW
                        EXECUTE FUNCTION purge.follow()', original);
    ELSIF step = 'fill' THEN
        EXECUTE format('CREATE TABLE %s (LIKE %s INCLUDING ALL EXCLUDING INDEXES)', copy, original);
        EXECUTE format('INSERT INTO %s SELECT * FROM %s', copy, original);
        FOR item IN SELECT indisprimary, relname, pg_get_indexdef(indexrelid) AS definition
                    FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = original AND indisvalid
                    AND relname <> name || '_hnsw' LOOP
            EXECUTE regexp_replace(item.definition, ' ON \S+ USING ', format(' ON %s USING ', copy));
            IF item.indisprimary THEN
                EXECUTE format('ALTER TABLE %s ADD PRIMARY KEY USING INDEX %I', copy, item.relname);
            END IF;
        END LOOP;
        IF home = 'vectors'::regnamespace THEN
            PERFORM purge.build_graph(copy::regclass, name || '_hnsw');
        END IF;
        EXECUTE format('ANALYZE %s', copy);
    ELSIF step IN ('drain', 'mirror') THEN
        IF step = 'mirror' THEN
            EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', original);
            PERFORM purge.follow_with(format(
                'IF TG_OP <> ''INSERT'' THEN DELETE FROM %2$s WHERE (%1$s) = (%3$s); END IF;
                 IF TG_OP <> ''DELETE'' THEN INSERT INTO %2$s SELECT NEW.*; END IF;',
                key, copy, 'OLD.' || replace(key, ', ', ', OLD.')));
            EXECUTE format('ALTER TABLE %s ENABLE TRIGGER purge', original);
        END IF;
        -- The count makes the deletion come before the insertion.
        EXECUTE format(
            'WITH taken AS (DELETE FROM purge.changed RETURNING *),
             stale AS (DELETE FROM %2$s WHERE (%1$s) IN (SELECT * FROM taken) RETURNING 1),
             fresh AS (INSERT INTO %2$s SELECT * FROM %3$s
                       WHERE (%1$s) IN (SELECT * FROM taken) AND (SELECT count(*) FROM stale) >= 0)
             SELECT count(*) FROM taken', key, copy, original) INTO changed;
    ELSIF step = 'swap' THEN
        EXECUTE format('LOCK %s IN ACCESS EXCLUSIVE MODE', original);
        DROP FUNCTION purge.follow CASCADE;
        -- What hangs on the table is made again on the copy: triggers, rights, functions and views.
        later := later || ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = original)
            || ARRAY(SELECT format('GRANT %s ON %s TO %s', privilege_type, original,
                                   CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
                     FROM pg_class, aclexplode(relacl) WHERE oid = original)
            || ARRAY(SELECT format('ALTER PUBLICATION %I ADD TABLE %s', pubname, original)
                     FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE prrelid = original);
        FOR item IN SELECT DISTINCT p.oid::regprocedure AS function, pg_get_functiondef(p.oid) AS definition
                    FROM pg_depend JOIN pg_proc p ON p.oid = objid AND classid = 'pg_proc'::regclass
                    WHERE refobjid IN (original, (SELECT reltype FROM pg_class WHERE oid = original)) LOOP
            later := later || item.definition;
            EXECUTE format('DROP FUNCTION %s', item.function);
        END LOOP;
        later := later || ARRAY(
            SELECT DISTINCT format('CREATE OR REPLACE VIEW %s AS %s', ev_class::regclass, pg_get_viewdef(ev_class))
            FROM pg_depend JOIN pg_rewrite r ON r.oid = objid AND classid = 'pg_rewrite'::regclass
            WHERE refobjid = original);
        CREATE SCHEMA purged;
        EXECUTE format('ALTER TABLE %s SET SCHEMA purged', original);
        EXECUTE format('ALTER TABLE %s SET SCHEMA %s', copy, home);
        FOREACH statement IN ARRAY later LOOP
            EXECUTE statement;
        END LOOP;
        EXECUTE format('DROP TABLE purged.%I, purge.changed', name);
        DROP SCHEMA purged;
    END IF;
    RETURN changed;
END $$;

-- The planner's statistics have samples of each table's values. Returns false where the owner may not do this.
CREATE FUNCTION purge.statistics() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp SET lock_timeout = '300ms' AS $$
BEGIN
    CLUSTER pg_catalog.pg_statistic USING pg_statistic_relid_att_inh_index;
    RETURN true;
EXCEPTION WHEN insufficient_privilege THEN
    RETURN false;
END $$;

-- Has the server delete its WAL so far. Returns false where the owner may not, or old files would only be renamed.
CREATE FUNCTION purge.wal() RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
DECLARE last text;
BEGIN
    IF current_setting('wal_recycle') = 'on' THEN
        RETURN false;
    END IF;
    SELECT max(name) INTO last FROM pg_ls_waldir() WHERE length(name) = 24;  -- It may be one that was recycled before.
    LOOP
        PERFORM pg_logical_emit_message(false, 'leafscar', ''), pg_switch_wal();
        PERFORM pg_logical_emit_message(false, 'leafscar', '');
        EXIT WHEN pg_walfile_name(pg_current_wal_insert_lsn()) > last;
    END LOOP;
    CHECKPOINT;
    RETURN NOT EXISTS (SELECT FROM pg_ls_waldir() WHERE length(name) = 24 AND name <= last);
EXCEPTION WHEN insufficient_privilege THEN
    RETURN false;
END $$;

REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA purge FROM PUBLIC;
GRANT EXECUTE ON FUNCTION purge.clear, purge.step, purge.statistics, purge.wal TO leafscar_erase;
