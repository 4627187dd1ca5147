"""The record, as anyone can read it: the events' format, replay and bundles. No database and no network."""
