"""A module for each part of the console. A view takes a `Visit`, makes RPCs, and fills a template."""
