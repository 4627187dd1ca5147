"""Records each read of the record as an event."""

from leafscar.corpus.documents import document_key
from leafscar.doors.gate import CallContext
from leafscar.errors import NotFound
from leafscar.ledger import Ledger
from leafscar.record.format import name_of
from leafscar.record.streams import SERVICE_STREAMS, STREAM
from leafscar.v1.common_pb2 import RunSelector
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import RecordRead


async def note_read(
    ledger: Ledger,
    call: CallContext,
    *,
    document_id: str = "",
    version: int = 0,
    stream: str | None = None,
    text: str = "",
    selector: RunSelector | None = None,
    whole: bool = False,
) -> str:
    """Call this before the read is answered. Returns the event's name.

    Search terms are content, so they can be erased. Pass them only if they found something: a look-up must not put
    a name on record that was never there, or has been erased. With `whole`, a selector is kept even if it names nobody.
    """
    if stream is not None and not STREAM.fullmatch(stream):  # A record must hold no free text.
        raise NotFound(
            f"A stream is {', '.join(SERVICE_STREAMS)}, runs/ID, answers/ID, "
            "feedback/ID, callers/ID, users/ID, or corpora/ID and its /retention, /reviews or /backtests."
        )
    read = RecordRead(
        method=call.method,
        corpus=call.found.id if call.found else "",
        run=call.run,
        stream=stream or "",
        version=version,
    )
    document_id = document_id or (selector.document_id if selector and call.found else "")
    read.document_key = document_id and document_key(ledger.keys, call.corpus, document_id)
    if (
        text
        or (whole and selector and selector.ByteSize())
        or (
            selector
            and (
                selector.users or selector.labels or selector.runs or selector.words or selector.conversation
            )
        )
    ):
        read.content.CopyFrom(RecordRead.Content(text=text, selector=selector))
        if selector:  # The key says it, and the id must not outlast its document.
            read.content.selector.ClearField("document_id")
    event = await ledger.append(call.caller.actor, call.author, Event(record_read=read))
    return name_of(event.stream, event.seq)
