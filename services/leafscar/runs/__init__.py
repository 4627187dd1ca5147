"""The life of a run: starting it, driving it on some replica, and delivering what it finds."""
