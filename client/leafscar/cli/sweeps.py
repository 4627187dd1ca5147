"""`erase-found`, `erase-user` and `dispose`: erasures of many things, after a list of them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from leafscar.cli import exports
from leafscar.cli.common import CorpusName, JsonFlag, YesFlag, connect, counted, errors
from leafscar.cli.listing import CsvFlag, check_format, print_listing, progress_of
from leafscar.cli.requests import ITEM_COLUMNS, PartialFlag, Text, print_left_out
from leafscar.cli.retention import (
    LEFTOVERS,
    Certificate,
    Override,
    Preview,
    Previewed,
    Reason,
    check_reason,
    extent_of,
    print_fingerprint,
)
from leafscar.cli.selectors import Filters, InCorpus, Labels, Users, run_selector
from leafscar.errors import ErasureBlocked
from leafscar.harness.names import phrase
from leafscar.selectors import parse_filters
from leafscar.v1 import retention_pb2 as api
from leafscar.v1.common_pb2 import DocumentSelector

if TYPE_CHECKING:
    from leafscar.client import Client

Update = api.EraseFoundResponse | api.DisposeResponse
R = TypeVar("R", api.EraseFoundRequest, api.DisposeRequest)


def erase_found(
    ctx: typer.Context,
    text: Text,
    corpus: InCorpus = "",
    partial: PartialFlag = False,
    reason: Reason = "",
    keep: Annotated[
        list[str] | None, typer.Option(metavar="DOCUMENT", help="Leave this document. May be repeated.")
    ] = None,
    override_retention: Override = "",
    certificate: Certificate = None,
    preview: Preview = False,
    previewed: Previewed = "",
    yes: YesFlag = False,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """Erase all that `audit find` lists for a text. If a hold or retention keeps any, the exit status is 1."""
    request = api.EraseFoundRequest(
        corpus=corpus,
        text=text,
        reason=reason,
        keep=keep,
        override_retention=override_retention,
        partial=partial,
        previewed=previewed,
    )
    no_one = (
        "" if keep else "No document, run, answer or user holds that text: only requests to the record do."
    )
    _forget(ctx, request, _Sweep(preview, yes, as_json, as_csv, certificate, no_one=no_one))


def erase_user(
    ctx: typer.Context,
    user: Annotated[str, typer.Argument(metavar="USER", help="The name that their app gave them.")],
    corpus: InCorpus = "",
    reason: Reason = "",
    override_retention: Override = "",
    certificate: Certificate = None,
    preview: Preview = False,
    previewed: Previewed = "",
    yes: YesFlag = False,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """Erase a user's name. Their runs stay, under a pseudonym that no longer leads to them."""
    request = api.EraseFoundRequest(
        corpus=corpus, user=user, reason=reason, override_retention=override_retention, previewed=previewed
    )
    no_one = "No user of that name is on record. `leafscar audit find` also looks within names."
    _forget(ctx, request, _Sweep(preview, yes, as_json, as_csv, certificate, no_one=no_one))


def dispose(
    ctx: typer.Context,
    corpus: CorpusName,
    reason: Reason = "",
    users: Users = None,
    labels: Labels = None,
    filters: Filters = None,
    include_current: Annotated[
        bool,
        typer.Option(
            "--include-current/--keep-current", help="Also erase documents' current versions, or leave them."
        ),
    ] = False,
    certificate: Certificate = None,
    preview: Preview = False,
    previewed: Previewed = "",
    yes: YesFlag = False,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """Erase the runs and document versions that are past the retention period and not held."""
    request = api.DisposeRequest(
        corpus=corpus,
        reason=reason,
        runs=run_selector(users=users, labels=labels) if users or labels else None,
        documents=DocumentSelector(filters=parse_filters(filters)) if filters else None,
        include_current=include_current,
        previewed=previewed,
    )
    sweep = _Sweep(preview, yes, as_json, as_csv, certificate, empty="Nothing is due.")
    sweep.check(reason)
    with connect(ctx) as client:
        sweep.run(client, client.retention.Dispose, request)


def _forget(ctx: typer.Context, request: api.EraseFoundRequest, sweep: "_Sweep") -> None:
    sweep.check(request.reason)
    with connect(ctx) as client:
        is_done = sweep.run(client, client.retention.EraseFound, request)
    if is_done and sweep.staying:
        raise ErasureBlocked(
            f"Not all was erased: {_kinds(sweep.staying)} had to stay. The refusal is on record."
        )


@dataclass
class _Sweep:
    """Lists one pass of an erasure, and keeps count of it."""

    preview: bool
    yes: bool
    as_json: bool
    as_csv: bool
    certificate: Path | None
    empty: str = "Nothing was found."
    no_one: str = ""
    """The warning to show if only requests are found, as after a typo in a name."""
    fingerprint: str = ""
    left_out: dict[str, int] = field(default_factory=dict)
    going: Counter[str] = field(default_factory=Counter)
    staying: Counter[str] = field(default_factory=Counter)
    erasures: list[api.Erasure] = field(default_factory=list)

    def check(self, reason: str) -> None:
        check_format(as_json=self.as_json, as_csv=self.as_csv)
        check_reason(reason, preview=self.preview, certificate=self.certificate)

    def run(self, client: "Client", send: Callable[[R], Iterable[Update]], request: R) -> bool:
        """Returns whether the erasure was carried out, and not only previewed."""
        is_confirmed = self.yes or bool(request.previewed)
        if self.preview or not is_confirmed:
            request.preview = True
            if not self._confirm(send(request)):
                return False
            request.preview, request.previewed = False, self.fingerprint
        self._carry_out(client, send(request), listed=not is_confirmed)
        return True

    def _confirm(self, updates: Iterable[Update]) -> bool:
        self._list(updates)
        if self.going:
            errors.print(f"This would erase {_kinds(self.going)}.", style="bold")
        for erasure in self.erasures:
            errors.print(f"In {erasure.corpus}, with all that goes with those: {extent_of(erasure)}.")
        if self.staying:
            errors.print(f"It would leave {_kinds(self.staying)}.", style="yellow")
        if self.preview and self.going:
            print_fingerprint(self.fingerprint)
        if self.preview or not (self.going or self.staying):
            return False
        return typer.confirm("It cannot be undone. Erase?", abort=True, err=True)

    def _carry_out(self, client: "Client", updates: Iterable[Update], *, listed: bool) -> None:
        try:
            if listed:
                for _ in self._items(updates):
                    pass
            else:
                self._list(updates)
        finally:  # What was erased before a failure is gone, and its certificate needs this id.
            done = [erasure for erasure in self.erasures if erasure.id]
            for erasure in done:
                errors.print(
                    f"In {erasure.corpus}, erased {extent_of(erasure)}. It is on record as {erasure.id}."
                )
        if done:
            errors.print(LEFTOVERS, style="dim")
        if done and self.certificate:
            exports.write_certificates(client, done, self.certificate)

    def _list(self, updates: Iterable[Update]) -> None:
        print_listing(
            self._items(updates), ITEM_COLUMNS, as_json=self.as_json, as_csv=self.as_csv, empty=self.empty
        )
        print_left_out(**self.left_out)
        if self.no_one and set(self.going | self.staying) <= {"request"}:  # This request itself is one.
            errors.print(self.no_one, style="yellow")

    def _items(self, updates: Iterable[Update]) -> Iterator[api.Item]:
        self.going, self.staying, self.erasures = Counter(), Counter(), []
        with progress_of("Looking") as advance:
            for update in updates:
                match getattr(update, name := str(update.WhichOneof("update"))):
                    case api.Progress() as progress:
                        advance(progress.done, progress.total)
                    case api.Erasure() as erasure:
                        self.erasures.append(erasure)
                    case api.Item() as item:
                        kind = "document version" if item.version else phrase(api.Item.Kind, item.kind)
                        (self.staying if item.blocked_by else self.going)[kind] += 1
                        yield item
                    case str(fingerprint):
                        self.fingerprint = fingerprint
                    case int(count):
                        self.left_out[name] = count


def _kinds(counts: Counter[str]) -> str:
    return ", ".join(counted(count, kind) for kind, count in counts.items())
