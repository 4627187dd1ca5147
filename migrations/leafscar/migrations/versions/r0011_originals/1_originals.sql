-- Each `originalRecorded` event. An erasure empties the fingerprint.
CREATE TABLE originals (
    version integer NOT NULL,
    seq integer NOT NULL,
    fingerprint text COLLATE "C" NOT NULL,
    PRIMARY KEY (version, seq)
);
GRANT SELECT, INSERT, UPDATE, DELETE ON originals TO leafscar_serve;
