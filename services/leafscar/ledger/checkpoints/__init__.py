"""What is kept outside the database: signed checkpoints, their time stamps, and what a restore must not undo."""
