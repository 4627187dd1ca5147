-- The ledger: records, contents, passages and log positions. All else is derived from these.

CREATE TABLE events (
    stream text COLLATE "C",
    seq integer CHECK (seq > 0),
    key_id integer NOT NULL,
    mac bytea NOT NULL,     -- HMAC-SHA256(ledger key, SHA-256(0x00 || record))
    record bytea NOT NULL,  -- ProtoJSON, as bytes: jsonb would reorder what was hashed
    PRIMARY KEY (stream, seq)  -- The fence: of two writers with the same history, one fails.
);

CREATE TABLE contents (
    stream text COLLATE "C",
    seq integer,
    salt bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (stream, seq)
);

CREATE SEQUENCE version_numbers AS integer;

CREATE TABLE passages (
    version integer,
    chunk integer,
    key_id integer NOT NULL,
    mac bytea NOT NULL,  -- HMAC-SHA256(ledger key, 'passage VERSION_CHUNK ' || commitment)
    salt bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (version, chunk)
);

-- Committed events that have no log position yet.
CREATE TABLE outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stream text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    queued timestamptz NOT NULL DEFAULT now()
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);

CREATE TABLE log (
    position bigint PRIMARY KEY,  -- Dense, from 0: the leaf's index in the Merkle tree.
    stream text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    hash bytea NOT NULL,
    UNIQUE (stream, seq)
);

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE insufficient_privilege USING MESSAGE = format('%s is append-only: %s is refused', TG_TABLE_NAME, TG_OP);
END $$;

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON events EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON log EXECUTE FUNCTION refuse_change();
-- Erasure deletes from these two, under a role of its own.
CREATE TRIGGER append_only BEFORE UPDATE OR TRUNCATE ON contents EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR TRUNCATE ON passages EXECUTE FUNCTION refuse_change();

CREATE FUNCTION append_events(
    stream text, first_seq integer, key_id integer, records bytea[], macs bytea[], salts bytea[], bodies bytea[]
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO events
    SELECT stream, first_seq + n - 1, key_id, mac, record
    FROM unnest(records, macs) WITH ORDINALITY AS e (record, mac, n);

    INSERT INTO contents
    SELECT stream, first_seq + n - 1, salt, body
    FROM unnest(salts, bodies) WITH ORDINALITY AS c (salt, body, n) WHERE body IS NOT NULL;

    INSERT INTO outbox (stream, seq)
    SELECT append_events.stream, generate_series(first_seq, first_seq + cardinality(records) - 1);
END $$;
