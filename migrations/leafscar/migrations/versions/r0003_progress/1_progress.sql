-- What each event adds to its run's counts; null where it adds nothing. The sealer writes it.
-- One row an event, so that a fork can sum its parent's rows up to where it forked, and so that rows can
-- be written in any order.
CREATE TABLE progress (
    run text COLLATE "C",
    seq integer,
    fork_seq integer,  -- On a fork's first event: the last that it inherits from `runs.fork_of`.
    turns integer,
    input_tokens bigint,
    output_tokens bigint,
    cached_tokens bigint,
    shown text[],  -- Chunk ids.
    pruned integer,  -- Negative where a fork restores chunks.
    redactable boolean,  -- The event has content that a redaction of its run removes.
    PRIMARY KEY (run, seq)
);
GRANT SELECT, INSERT, UPDATE, DELETE ON progress TO leafscar_serve;

-- A replica of an earlier revision would seal events and leave them uncounted.
DELETE FROM compatible_revisions;
