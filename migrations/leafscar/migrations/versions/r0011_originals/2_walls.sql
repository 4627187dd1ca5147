-- A wall is a denied name, in a form that no group has. `own_walls` came with the version, and `walls` adds those that
-- its document has now. A caller's `groups` hold each of their names twice: as it is, and as a wall.
ALTER TABLE versions
    ADD walls text[] COLLATE "C" NOT NULL DEFAULT '{}', ADD own_walls text[] COLLATE "C" NOT NULL DEFAULT '{}';
CREATE INDEX ON versions (corpus, source) WHERE valid_to IS NULL AND walls = '{}';
CREATE INDEX ON versions (file) WHERE walls <> '{}';
CREATE INDEX ON versions (likeness) WHERE walls <> '{}';

ALTER TABLE restricted_documents
    ADD had_readers boolean NOT NULL DEFAULT false, ADD had_denied boolean NOT NULL DEFAULT false;

CREATE OR REPLACE FUNCTION may_read(version versions, groups text[], with_deleted boolean) RETURNS boolean IMMUTABLE
RETURN (groups IS NULL OR (readable(version.readers, version.own_readers, groups)
                           AND (version.walls = '{}' OR NOT version.walls && groups)))
    AND (with_deleted OR NOT version.deleted);

-- A replica of an earlier revision would let the denied read.
DELETE FROM compatible_revisions;
