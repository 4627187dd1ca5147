"""The demo's corpus: the papers of a small bank. It is fiction, as are all its firms, people and events."""

from pathlib import Path

FOLDER = Path(__file__).parent / "documents"

QUESTION = "How much can we claim from the firm that built the software that paid pensioners twice?"

EVIDENCE = ("incidents/inc-2041.md", "systems/kestrel.md", "contracts/ondrey-systems.md")
"""The chain that answers it. The incident names the system, the system its vendor, and the contract the cap."""
