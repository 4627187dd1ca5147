"""Render version 2. It stands on version 1 (`view`, `harmony` and `chat`), and is as permanent once released.

It renders differently in three ways:

- Each result has lost its own chunks (`Call.gone`), so a read can show what a search no longer does.
- Text in a passage cannot pass for a header, a usage marker or a chat template's control token.
- A chat request is in its provider's dialect, and carries what the provider needs sent back.

Its runs also have newer rules, which `Run.has_first_rules` tells apart: prunes are settled first, a prune of a hit
spares a read, a read brings pruned chunks back, more errors are repaired, and a cited document's best chunk is first.
"""

VERSION = 2
