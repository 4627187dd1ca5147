"""One servicer for each service in the protos. A servicer translates, and the rooms below do the work."""
