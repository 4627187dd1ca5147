-- The words of a version's title and of its id, without case or accents, and with spaces between. Empty once erased.
ALTER TABLE versions ADD title_words text COLLATE "C" NOT NULL DEFAULT '', ADD id_words text COLLATE "C" NOT NULL DEFAULT '';

ALTER TABLE runs ADD weak boolean NOT NULL DEFAULT false;
CREATE INDEX ON runs (created, name) WHERE state = 'failed' OR weak;

CREATE TABLE answers (run text COLLATE "C", seq integer, unsupported boolean NOT NULL, PRIMARY KEY (run, seq));
CREATE INDEX ON answers (run) WHERE unsupported;

ALTER TABLE erasures ADD created timestamptz, ADD previewed text COLLATE "C";
CREATE INDEX ON erasures (created, corpus, seq);
CREATE INDEX ON erasures (previewed) WHERE previewed IS NOT NULL;

-- Every hold that was ever placed. The seqs are those of the corpus's retention stream.
CREATE TABLE hold_history (
    corpus text COLLATE "C",
    seq integer,
    id text COLLATE "C" NOT NULL,
    created timestamptz NOT NULL,
    released_seq integer,
    PRIMARY KEY (corpus, seq)
);
CREATE INDEX ON hold_history (id);

-- Who opened a document itself. The stream is the caller's.
CREATE TABLE openings (
    stream text COLLATE "C",
    seq integer,
    document_key text COLLATE "C" NOT NULL,
    version integer,  -- Releases before 0.3.0 recorded none.
    user_id text COLLATE "C",
    created timestamptz NOT NULL,
    PRIMARY KEY (stream, seq)
);
CREATE INDEX ON openings (document_key, created);

-- The standing judgment's place in the corpus's reviews stream.
ALTER TABLE judged ADD seq integer;
ALTER TABLE verdicts ADD seq integer;

GRANT SELECT, INSERT, UPDATE, DELETE ON answers, hold_history, openings TO leafscar_serve;

DELETE FROM compatible_revisions;
