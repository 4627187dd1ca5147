"""The firm's rules: who may read, what must be kept, what is destroyed, and the review of prunes."""
