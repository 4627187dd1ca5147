"""Where a person can open a passage's file."""

from leafscar.v1.common_pb2 import Source


def link_to(source: Source, page: int) -> str:
    """The file's URL, with the fragment by which a PDF viewer opens a page. Empty if the file has no URL."""
    return f"{source.url}#page={page}" if source.url and page and "#" not in source.url else source.url
