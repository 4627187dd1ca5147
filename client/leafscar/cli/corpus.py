"""`corpus` and `document`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct

from leafscar.cli.common import (
    CorpusName,
    DocumentId,
    JsonFlag,
    YesFlag,
    connect,
    console,
    counted,
    errors,
    one_line,
    print_fields,
    print_json,
    print_table,
    safe,
    when,
)
from leafscar.cli.listing import named_bars
from leafscar.errors import InvalidArgument
from leafscar.harness.names import phrase
from leafscar.limits import declared
from leafscar.v1.corpus_pb2 import Corpus, ReindexCorpusResponse, SetGlossaryRequest

corpus_app = typer.Typer(help="List, describe, reindex and delete corpora.", no_args_is_help=True)
document_app = typer.Typer(help="List, read and delete a corpus's documents.", no_args_is_help=True)


@corpus_app.command("list")
def list_corpora(ctx: typer.Context, as_json: JsonFlag = False) -> None:
    """List the corpora on which you have a role."""
    with connect(ctx) as client:
        corpora = client.corpora()
    if as_json:
        return print_json(*corpora)
    rows = (
        (each.name, f"{each.documents:,}", f"{each.chunks:,}", when(each.create_time)) for each in corpora
    )
    print_table(
        ("Corpus", "Documents", "Chunks", "Created"), rows, empty="No corpora. Try `leafscar ingest`."
    )


@corpus_app.command("get")
def get_corpus(ctx: typer.Context, corpus: CorpusName, as_json: JsonFlag = False) -> None:
    """Describe a corpus."""
    with connect(ctx) as client:
        _describe(client.get_corpus(corpus), as_json)


@corpus_app.command()
def reindex(
    ctx: typer.Context,
    corpus: CorpusName,
    analyzer: Annotated[
        str, typer.Option(help="Another language, such as english, french or cjk.", show_default=False)
    ] = "",
    chunk_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Another limit on the tokens in a chunk of prose.")
    ] = None,
    candidate: Annotated[
        bool, typer.Option("--candidate", help="Only embed it with the candidate's embedder, for a backtest.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Reindex a corpus with the service's embedder and index layout, or with another analyzer or chunk size.

    The corpus stays searchable, and keeps its grants, holds and erasures. If this is interrupted, run it again.
    """
    with connect(ctx) as client, _stages() as advance:
        try:
            found = client.reindex(
                corpus,
                analyzer=analyzer,
                chunk_tokens=chunk_tokens or 0,
                candidate=candidate,
                on_progress=advance,
            )
        except KeyboardInterrupt:
            errors.print("\nThe corpus still serves. Run the same command to go on.")
            raise
    _describe(found, as_json)
    if candidate:
        errors.print(
            f"The candidate's vectors are ready. Try them with `leafscar backtest {corpus} --candidate`."
        )


@corpus_app.command()
def glossary(
    ctx: typer.Context,
    corpus: CorpusName,
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help="Lines such as `wfh; home office = remote working`.", show_default=False
        ),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Search without a glossary from now on.")] = False,
    version: Annotated[
        int | None, typer.Option(min=1, max=2**31 - 1, metavar="N", help="Show an earlier version.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a corpus's glossary or, with a file, replace it."""
    if sum(map(bool, (file, remove, version))) > 1:
        raise InvalidArgument("Give only one of a file, --remove and --version.")
    with connect(ctx) as client:
        if file or remove:
            found = client.set_glossary(corpus, _glossary_in(file) if file else "")
        else:
            found = client.glossary(corpus, version=version or 0)
    if as_json:
        return print_json(found)
    if not found.text:
        errors.print(
            f"Version {found.version} was erased." if found.erased else f"{one_line(corpus)} has no glossary."
        )
    elif file:
        console.print(f"Searches of {one_line(corpus)} now use this glossary. It is version {found.version}.")
    else:
        print(safe(found.text).rstrip())
        before = f" It replaced version {found.previous}." if found.previous else ""
        errors.print(f"Version {found.version}, of {when(found.create_time)}.{before}", style="dim")


def _glossary_in(file: Path) -> str:
    from leafscar.readers.decoding import decode

    try:
        with file.open("rb") as opened:
            text = decode(opened.read(4 * declared(SetGlossaryRequest, "text").bytes))
    except OSError as error:
        raise InvalidArgument(f"{file} cannot be read: {error.strerror}.") from None
    if not text.strip():
        raise InvalidArgument(f"{file} is empty. To remove the glossary, pass --remove.")
    return text


@corpus_app.command("delete")
def delete_corpus(ctx: typer.Context, corpus: CorpusName, yes: YesFlag = False) -> None:
    """Delete a corpus and free its name. Its documents and runs stay on record, and its holds still apply."""
    with connect(ctx) as client:
        found = client.get_corpus(corpus)
        if not yes:
            typer.confirm(f"Delete {found.name}, with {counted(found.documents, 'document')}?", abort=True)
        client.delete_corpus(found.resource_name)
    console.print(
        f"Deleted {found.name}. Its record, its holds and its retention period stay under {found.resource_name}."
    )


@document_app.command("list")
def list_documents(ctx: typer.Context, corpus: CorpusName, as_json: JsonFlag = False) -> None:
    """List a corpus's current documents."""
    with connect(ctx) as client:
        documents = client.documents(corpus)
    if as_json:
        return print_json(*documents)
    rows = ((each.id, each.chunks, when(each.create_time), one_line(each.title, 60)) for each in documents)
    print_table(("Document", "Chunks", "Ingested", "Title"), rows, empty="No documents.")


@document_app.command("get")
def get_document(
    ctx: typer.Context,
    corpus: CorpusName,
    document: DocumentId,
    version: Annotated[
        int,
        typer.Option(
            min=0,
            max=2**31 - 1,
            help="An earlier version's number, from `audit versions`.",
            show_default=False,
        ),
    ] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Print a document, chunk by chunk."""
    with connect(ctx) as client:
        found = client.get_document(corpus, document, version=version)
    if as_json:
        return print_json(found)
    about = found.document
    print_fields(
        {
            "Document": about.id,
            "Title": about.title,
            "Ingested": when(about.create_time),
            "Readers": ", ".join(about.readers),
            "Denied": ", ".join(about.denied),
            "Metadata": _as_typed(about.metadata),
            "URL": about.source.url,
            "SHA-256": about.source.sha256,
        }
    )
    for chunk in found.chunks:
        passage = chunk.passage
        page = (f", page {passage.page}" if passage.page else "") + (", read by OCR" if passage.ocr else "")
        console.print(f"\nChunk {chunk.id}, characters {passage.start}-{passage.end}{page}", style="cyan")
        console.print(safe(passage.text))


@document_app.command("delete")
def delete_documents(
    ctx: typer.Context,
    corpus: CorpusName,
    documents: Annotated[list[str], typer.Argument(metavar="DOCUMENT...", help="The documents' ids.")],
) -> None:
    """Take documents out of search. Their text stays on record: `leafscar erase` removes it."""
    with connect(ctx) as client:
        client.delete_documents(corpus, documents)
    console.print(f"Deleted {counted(len(set(documents)), 'document')}.")


def _describe(corpus: Corpus, as_json: bool) -> None:
    if as_json:
        return print_json(corpus)
    print_fields(
        {
            "Corpus": f"{corpus.name} ({corpus.resource_name})",
            "Documents": f"{corpus.documents:,}",
            "Chunks": f"{corpus.chunks:,}",
            "Chunk size": counted(corpus.chunk_tokens, "token"),
            "Embedder": corpus.embedder,
            "Analyzer": corpus.analyzer,
            "Version": corpus.version,
            "Created": when(corpus.create_time),
        }
    )


def _as_typed(metadata: Struct) -> str:
    """JSON in which a whole number has no fraction."""
    fields = json.loads(
        json.dumps(MessageToDict(metadata)), parse_float=lambda text: json.loads(text.removesuffix(".0"))
    )
    return json.dumps(fields, ensure_ascii=False) if fields else ""


@contextmanager
def _stages() -> Iterator[Callable[[ReindexCorpusResponse], None]]:
    """A bar for each stage of a reindex. Where there is no terminal, a line as each begins."""
    from rich.progress import TaskID

    tasks: dict[int, TaskID] = {}

    def advance(now: ReindexCorpusResponse) -> None:
        if now.stage not in tasks:
            name = phrase(now.Stage, now.stage).capitalize()
            unit = "document" if now.stage == now.STAGE_CHUNKING else "chunk"
            tasks[now.stage] = bars.add_task(f"{name} {unit}s")
            if bars.disable:
                errors.print(f"{name} {counted(now.total, unit)}.")
        bars.update(tasks[now.stage], completed=now.done, total=now.total)

    with named_bars() as bars:
        yield advance
