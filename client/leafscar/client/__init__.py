"""The Python client.

    from leafscar.client import Client

    with Client() as client:  # The local stack, or LEAFSCAR_ADDRESS and LEAFSCAR_TOKEN.
        client.ingest("notes", [{"id": "lease", "text": "The lease ends in March 2031."}])
        for result in client.search("notes", "When does the lease end?").results:
            print(result.document_id, result.text)

`AsyncClient` has the same methods. Each takes a `timeout` in seconds, and raises a subclass of
`leafscar.errors.LeafscarError`.
"""

from leafscar.client.asynchronous import AsyncClient
from leafscar.client.blocking import Client, OpenRun, pages
from leafscar.client.ingest import Change, IngestReport, Refusal
from leafscar.client.open_run import AsyncOpenRun

__all__ = ["AsyncClient", "AsyncOpenRun", "Change", "Client", "IngestReport", "OpenRun", "Refusal", "pages"]
