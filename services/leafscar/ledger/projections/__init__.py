"""Read tables, as pure functions from events to SQL.

Appending, rebuilding and verifying all use these, so a table has one definition. `current` changes in
the transaction of the append; `audit` follows the log, a moment behind.
"""

COLUMNS = {
    "corpora": "id, name, embedder, dimensions, analyzer, created, version, deleted, retention_days, "
    "chunk_tokens, vectors, settings_seq, glossary_seq",
    "versions": "version, corpus, document_key, chunks, created, valid_from, valid_to, changed, readers, "
    "own_readers, facets, erased, first_chunk, chunk_tokens, deleted, outdated, source, file, inode,"
    " restricted, likeness, title_words, id_words, walls, own_walls",
    "originals": "version, seq, fingerprint",
    "runs": "name, corpus, actor, policy, created, fork_of, rollout_of, state, ended, suspects, erased, "
    "user_id, labels, words, weak, other_corpora, conversation, follows, backtest, repeats",
    "backtests": "corpus, seq, id, is_start",
    "answers": "run, seq, unsupported",
    "ratings": "run, answer, rating",
    "assessments": "run, answer, is_right",
    "drawn_answers": "run, answer",
    "requests": "key, stream, seq",
    "callers": "actor, name, caseless",
    "grants": "principal_key, corpus, role, principal, groups, any_group",
    "api_keys": "id, secret_key, name, groups, created, expires",
    "users": "id, corpus, name, caseless",
    "citations": "version, run, seq, created",
    "notes": "stream, seq, corpus",
    "holds": "id, corpus, document_key, run, seq, scoped, with_runs",
    "erasures": "id, corpus, seq, document_key, versions, runs, document_keys, notes, created, previewed",
    "purged": "erasure, time",
    "hold_history": "corpus, seq, id, created, released_seq",
    "openings": "stream, seq, document_key, version, user_id, created",
    "draws": "run, chunk, sample",
    "verdicts": "run, chunk, relevant, seq",
    "judged": "run, chunk, seq",
    "recoveries": "epoch",
    "key_names": "name, generation",
    "barred_texts": "text_key",
    "restricted_documents": "document_key, had_readers, had_denied",
    "exposures": "run, passed_over, shown, pruned, returned",
    "prunes": "run, chunk, turn",
    "suspects": "run, chunk, strength",
    "totals": "policy, name, value",
    "days": "corpus, day, runs, prunes, suspects, other_corpora",
    "progress": "run, seq, fork_seq, turns, input_tokens, output_tokens, cached_tokens, shown, pruned, "
    "redactable",
}
"""Each read table, with the columns that this release derives. A later migration may have added others."""
