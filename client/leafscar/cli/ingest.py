"""The `ingest` command."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from leafscar.cli.common import (
    CorpusName,
    JsonFlag,
    RequestId,
    connect,
    console,
    counted,
    errors,
    one_line,
    print_table,
    warn,
)
from leafscar.cli.listing import named_bars
from leafscar.cli.values import parse_metadata
from leafscar.v1.corpus_pb2 import Document

if TYPE_CHECKING:
    from leafscar.client import Change, IngestReport, Refusal
    from leafscar.readers import Unreadable

_Items = Iterator["Document | Unreadable"]


def ingest(
    ctx: typer.Context,
    corpus: CorpusName,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files or folders.")],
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
        typer.Option(metavar="GROUP", help="A group that may read the documents. May be repeated."),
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
        bool, typer.Option("--allow-public", help="Let restricted documents or folders lose their readers.")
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
    from leafscar.client.ingest import group_name
    from leafscar.processes import cores
    from leafscar.readers import read_paths

    if ocr_language is not None and not ocr:
        raise typer.BadParameter("It needs --ocr.", param_hint="--ocr-language")
    groups = [group_name(each) for each in readers or ()]
    found = read_paths(
        paths, encoding=encoding, ocr=ocr, ocr_language=ocr_language or "eng", processes=cores()
    )
    labelled = _labelled(found, groups, parse_metadata(metadata or ()))
    with (
        _explaining_interrupts(),
        closing(found),
        connect(ctx) as client,
        progress_bars([Path(path) for path in paths if path], labelled) as (items, advance),
    ):
        report = client.ingest(
            corpus,
            items,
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


def _labelled(items: _Items, readers: Sequence[str], metadata: Mapping[str, Any]) -> _Items:
    """A document that names its own readers keeps them, so that an option cannot open it to more."""
    kept = 0
    for item in items:
        if isinstance(item, Document):
            if metadata:
                item.metadata.update(metadata)
                item.file_fields[:] = [key for key in item.file_fields if key not in metadata]
            if not item.readers:
                item.readers.extend(readers)
            kept += set(item.readers) != set(readers)
        yield item
    if readers and kept:
        warn(f"--readers was not applied to {counted(kept, 'document')} with readers of their own.")


@contextmanager
def progress_bars(paths: Sequence[Path], items: _Items) -> Iterator[tuple[_Items, Callable[[float], None]]]:
    """Yields the items, which advance one bar as they are read, and a function that advances the other."""
    with named_bars() as bars:
        expected = sum(map(_documents_in, paths)) if errors.is_terminal else 0
        reading, sending = (bars.add_task(name, total=expected) for name in ("Reading", "Ingesting"))

        def read() -> _Items:
            done = refused = 0
            for item in items:
                if isinstance(item, Document) or not item.partial:
                    done, refused = done + 1, refused + (not isinstance(item, Document))
                    bars.update(reading, completed=done, total=max(done, expected))
                    bars.update(sending, total=max(done, expected) - refused)
                yield item

        yield items if bars.disable else read(), lambda done: bars.update(sending, completed=done)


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
    counts = {name: getattr(report, name) for name in ("added", "updated", "unchanged", "deleted")}
    if as_json:
        found: dict[str, Sequence[Refusal | Change]] = {"notices": report.notices, "planned": report.planned}
        lists = {"refused": report.refused} | {name: items for name, items in found.items() if items}
        return print(json.dumps(counts | {name: [each._asdict() for each in lists[name]] for name in lists}))
    if report.planned:
        rows = ((each.action, each.id, ", ".join(each.readers) or "public") for each in report.planned)
        print_table(("Would", "Document", "Readers"), rows, empty="")
    counts["refused"] = len(report.refused)
    summary = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    console.print(f"{one_line(corpus)}: {summary or 'no documents were found'}.")
    if dry_run:
        console.print("This was a dry run, and nothing was changed.")
