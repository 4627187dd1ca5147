-- Release 0.1.0 recorded no chunk size, and always used this one.
UPDATE corpora SET chunk_tokens = 512 WHERE chunk_tokens = 0;

-- Its indexes have another layout. A replica makes a corpus's index again where there is no row, and drops the old one.
DELETE FROM search_indexes WHERE NOT starts_with(generation, 'v2.');

-- A replica of an earlier revision would take that chunk size for tampering.
DELETE FROM compatible_revisions;
