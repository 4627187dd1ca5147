"""The review of prunes and of answers: queues, random samples, verdicts, and the accuracy that those measure."""
