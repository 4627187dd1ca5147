-- The seq of the `glossarySet` that is in force, or 0.
ALTER TABLE corpora ADD COLUMN glossary_seq integer NOT NULL DEFAULT 0;
