"""Random samples of prunes, judgments of them, and the accuracy that those measure."""
