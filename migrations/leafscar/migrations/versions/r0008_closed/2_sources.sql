-- A version's owner: keyed hashes of its source, its file and its source's inode, and whether the source gave it
-- readers. These outlast an erasure. Where `restricted` is null, no owner is on record: `source` and `file` are then
-- those of the version's origin or, with no origin, `file` is a digest of the last part of its id.
ALTER TABLE versions
    ADD source text COLLATE "C", ADD file text COLLATE "C", ADD inode text COLLATE "C", ADD restricted boolean,
    ADD likeness text COLLATE "C";
CREATE INDEX ON versions (corpus, source, version);
CREATE INDEX ON versions (corpus, source) WHERE valid_to IS NULL AND readers = '{}';
CREATE INDEX ON versions (file) WHERE readers <> '{}';
CREATE INDEX ON versions (likeness) WHERE readers <> '{}';
CREATE INDEX ON versions (inode, version) WHERE inode IS NOT NULL;
