"""The `ingest` command."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscar.cli.common import (
    CorpusName,
    JsonFlag,
    RequestId,
    connect,
    console,
    errors,
    one_line,
    print_table,
    warn,
)
from leafscar.cli.listing import named_bars
from leafscar.v1.corpus_pb2 import Document

if TYPE_CHECKING:
    from leafscar.client import IngestReport
    from leafscar.readers.files import Files


def ingest(
    ctx: typer.Context,
    corpus: CorpusName,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files or folders, here or at s3:// or smb://.")
    ],
    sync: Annotated[
        bool, typer.Option("--sync", help="Also delete documents that are no longer in these paths.")
    ] = False,
    prefix: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="A prefix for each id. --sync then deletes only under it."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would change, and change nothing.")
    ] = False,
    ocr: Annotated[
        bool, typer.Option("--ocr", help="Read scanned pages and images, with Tesseract.")
    ] = False,
    ocr_language: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The scans' language, such as deu or eng+fra. English by default."),
    ] = None,
    analyzer: Annotated[
        str, typer.Option(help="A new corpus's language, such as english, french or cjk.", show_default=False)
    ] = "",
    readers: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A group, or user:NAME, that may read the documents. May be repeated."
        ),
    ] = None,
    denied: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A group, or user:NAME, that may not, even as a reader. May be repeated."
        ),
    ] = None,
    manifest: Annotated[
        str | None,
        typer.Option(metavar="FILE.csv", help="Each file's path, readers, denied, url and metadata."),
    ] = None,
    metadata: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Set on each document. Repeat a key to give it a list."),
    ] = None,
    clear_metadata: Annotated[
        bool, typer.Option("--clear-metadata", help="Drop the metadata that earlier ingests set.")
    ] = False,
    encoding: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Every text file's encoding, such as windows-1250. Else it is detected."
        ),
    ] = None,
    allow_erased: Annotated[
        bool, typer.Option("--allow-erased", help="Let erased documents back in.")
    ] = False,
    allow_public: Annotated[
        bool,
        typer.Option(
            "--allow-public", help="Let restricted documents or folders lose their readers or walls."
        ),
    ] = False,
    allow_takeover: Annotated[
        bool,
        typer.Option(
            "--allow-takeover",
            help="Replace other sources' documents. With --sync, also delete those of other files.",
        ),
    ] = False,
    request_id: RequestId = "",
    as_json: JsonFlag = False,
    chunk_tokens: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The most tokens in a new corpus's chunks of prose."),
    ] = None,
) -> None:
    """Add files to a corpus: PDF, Office, mail, HTML, CSV, JSONL, text and more.

    Creates the corpus if it is new, and returns when the documents are searchable. If some files cannot be read, they
    are listed, the rest are ingested, and the exit status is 1.
    """
    from leafscar.processes import cores
    from leafscar.readers import read_paths
    from leafscar.selectors import parse_metadata

    if ocr_language is not None and not ocr:
        raise typer.BadParameter("It needs --ocr.", param_hint="--ocr-language")
    files = read_paths(
        paths,
        readers=readers or (),
        denied=denied or (),
        metadata=parse_metadata(metadata or ()),
        manifest=manifest,
        encoding=encoding,
        ocr=ocr,
        ocr_language=ocr_language or "eng",
        processes=cores(),
    )
    with (
        _explaining_interrupts(),
        closing(files),
        connect(ctx) as client,
        progress_bars([Path(path) for path in paths if path], files) as advance,
    ):
        report = client.ingest(
            corpus,
            files,
            sync=sync,
            prefix=prefix,
            dry_run=dry_run,
            analyzer=analyzer,
            chunk_tokens=chunk_tokens or 0,
            allow_erased=allow_erased,
            allow_public=allow_public,
            allow_takeover=allow_takeover,
            clear_metadata=clear_metadata,
            request_id=request_id,
            on_progress=advance,
        )
    _show(corpus, report, dry_run=dry_run, as_json=as_json)
    if report.refused:
        raise typer.Exit(1)


@contextmanager
def _explaining_interrupts() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        warn("Interrupted. Each finished batch is stored. Run the same command again to ingest the rest.")
        raise


@contextmanager
def progress_bars(paths: Sequence[Path], files: "Files") -> Iterator[Callable[[float], None]]:
    """One bar advances as the files are read. Yields a function that advances the other."""
    from leafscar.readers import Unreadable

    with named_bars() as bars:
        expected = sum(map(_documents_in, paths)) if errors.is_terminal else 0
        reading, sending = (bars.add_task(name, total=expected) for name in ("Reading", "Ingesting"))
        done = unsent = 0

        def count(item: object) -> None:
            nonlocal done, unsent
            if not (isinstance(item, Unreadable) and item.partial):
                done, unsent = done + 1, unsent + (not isinstance(item, Document))
                bars.update(reading, completed=done, total=max(done, expected))
                bars.update(sending, total=max(done, expected) - unsent)

        if not bars.disable:
            files.on_item = count
        yield lambda sent: bars.update(sending, completed=sent)


def _documents_in(path: Path) -> int:
    """A quick estimate, for the bar."""
    from leafscar.readers.formats import JSON_LINES, extension, is_litter

    with suppress(OSError):
        if path.is_dir():
            inside = (each for each in path.iterdir() if not is_litter(each.name) and not each.is_symlink())
            return sum(map(_documents_in, inside))
        if extension(path.name) in JSON_LINES and path.is_file():
            with path.open("rb") as file:
                return sum(not line.isspace() for line in file)
    return 1


def _show(corpus: str, report: "IngestReport", *, dry_run: bool, as_json: bool) -> None:
    for notice in report.notices:
        errors.print(one_line(f"Note: {notice}"))
    for refusal in report.refused:
        warn(str(refusal))
    if as_json:
        return print(json.dumps(report.as_json()))
    if report.planned:
        rows = (
            (each.action, each.id, ", ".join(each.readers) or "public", ", ".join(each.denied))
            for each in report.planned
        )
        print_table(("Would", "Document", "Readers", "Denied"), rows, empty="")
    counts = report.counts | {"refused": len(report.refused)}
    summary = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    console.print(f"{one_line(corpus)}: {summary or 'no documents were found'}.")
    if dry_run:
        console.print("This was a dry run, and nothing was changed.")
