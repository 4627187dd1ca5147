"""No option is dropped, or cut short, in silence."""

import asyncio
import csv
from datetime import timedelta

import pytest
import typer
from typer.core import TyperOption

from leafscar.cli.commands import app
from tests.support.cli import leafscar
from tests.support.site import documents_of


def options_under(command, path=()):
    for option in command.params:
        if isinstance(option, TyperOption) and (option.secondary_opts or not option.is_flag):
            yield pytest.param(command, option, id=" ".join((*path, option.opts[0])))
    for name, child in getattr(command, "commands", {}).items():
        yield from options_under(child, (*path, name))


@pytest.mark.parametrize(("command", "option"), list(options_under(typer.main.get_command(app))))
def test_every_option_takes_all_its_values_or_refuses_a_second(command, option):
    first, last = option.opts[0], option.opts[-1]
    line = [first, option.secondary_opts[0]] if option.is_flag else [first, "1", last, "2"]
    if option.multiple:
        context = command.make_context("leafscar", line, resilient_parsing=True)
        assert list(map(str, context.params[option.name])) == ["1", "2"]
    else:
        with pytest.raises(Exception, match=f"^{first}.* takes one value") as caught:
            command.make_context("leafscar", line)
        assert caught.value.exit_code == 2


async def test_a_second_value_is_a_mistake_of_usage_unless_it_is_the_same(replica):
    search = "search", "firm", "cap", "--json", "--json", "--top-k", 1
    same, other, tokens = await asyncio.gather(
        leafscar(replica, *search, "--top-k=1"),
        leafscar(replica, *search, "--top-k=2", status=2),
        leafscar(replica, "--token", "secret-1", "--token", "secret-2", "corpus", "list", status=2),
    )
    assert len(same.lines[0]["results"]) == 1
    assert "--top-k takes one value" in other.err
    assert "--token takes one value" in tokens.err
    assert "secret" not in tokens.err


async def held(replica):
    return sorted(hold.document_id or hold.run for hold in (await replica.ListHolds(corpus="firm")).holds)


async def test_each_document_and_run_is_held_once(replica):
    run = (await replica.search()).name
    subjects = "--document", "cap", "--document", "fleet", "--document", "cap", "--run", run
    place = "hold", "place", "firm", *subjects, "--reason", "Order.", "--request-id", "one", "--json"
    assert (await leafscar(replica, *place)).lines == (await leafscar(replica, *place)).lines
    assert await held(replica) == ["cap", "fleet", run]


async def test_a_slip_in_one_subject_leaves_the_others_held_and_holds_no_more(replica):
    place = "hold", "place", "firm", "--reason", "Order."
    mistyped = await leafscar(replica, *place, "--document", "cpa", "--document", "fleet", status=1)
    assert "cpa" in mistyped.err
    assert "on fleet" in mistyped.out
    assert "--document is empty" in (await leafscar(replica, *place, "--document", "", status=1)).err
    assert await held(replica) == ["fleet"]
    await leafscar(replica, *place)
    assert await held(replica) == ["", "fleet"]


async def test_a_hold_says_how_much_it_selects_so_that_a_mistyped_label_shows(replica):
    await replica.ingest({"deed": {"text": "A deed.", "metadata": {"matter": "petrel"}}})
    await replica.search(labels={"matter": "petrel"})
    place = "hold", "place", "firm", "--reason", "Order.", "--filter", "matter=petrel", "--label"
    right = (await leafscar(replica, *place, "matter=petrel")).err
    assert "selects 1 run so far" in right and "selects 1 document so far" in right
    assert "selects no run so far" in (await leafscar(replica, *place, "matter=petrol")).err


async def test_an_erasures_id_can_be_found_again_for_its_certificate(replica, tmp_path):
    await replica.EraseDocument(corpus="firm", document_id="cap", reason="=Request 114")
    [past] = csv.DictReader((await leafscar(replica, "audit", "erasures", "firm", "--csv")).out.splitlines())
    assert (past["by"], past["reason"]) == ("admin", "'=Request 114")
    await leafscar(replica, "audit", "certificate", "firm", past["erasure"], "-o", tmp_path / "114.jsonl")
    assert "Request 114" in (tmp_path / "114.jsonl").read_text()


async def test_metadata_is_kept_and_found_as_it_was_typed(replica, tmp_path):
    for name, matter in (("tenth", "1234.10"), ("first", "1234.1")):
        (tmp_path / name).write_text("The lease ends in June.")
        pairs = f"matter={matter}", "year=2020", "tag=a", "tag=b"
        await leafscar(replica, "ingest", "notes", tmp_path / name, *(f"--metadata={pair}" for pair in pairs))
    shown, found = await asyncio.gather(
        leafscar(replica, "document", "get", "notes", "tenth"),
        leafscar(replica, "search", "notes", "lease", "--filter=matter=1234.10", "--filter=tag=a", "--json"),
    )
    for field in ('"matter": "1234.10"', '"year": 2020', '"tag": ["a", "b"]'):
        assert field in shown.out
    assert "2020.0" not in shown.out
    assert documents_of((await replica.GetRun(run=found.lines[0]["name"])).run) == ["tenth"]


async def test_until_a_date_includes_that_day(replica):
    day = (await replica.search()).create_time.ToDatetime().date()
    eve = day - timedelta(days=1)
    within, before, backwards = await asyncio.gather(
        leafscar(replica, "audit", "runs", "--since", day, "--until", day, "--json"),
        leafscar(replica, "audit", "runs", "--until", eve, "--json"),
        leafscar(replica, "audit", "runs", "--since", day, "--until", "2020-01-01", status=1),
    )
    assert (len(within.lines), before.lines) == (1, [])
    assert "The period ends before it begins" in backwards.err


async def test_a_key_is_revoked_by_its_name_unless_another_has_that_too(replica):
    _, old, new = [(await replica.CreateApiKey(name=name)).id for name in ("app", "twin", "twin")]
    _, ambiguous, unknown = await asyncio.gather(
        leafscar(replica, "api-key", "revoke", "app"),
        leafscar(replica, "api-key", "revoke", "twin", status=1),
        leafscar(replica, "api-key", "revoke", "other", status=1),
    )
    assert old in ambiguous.err
    assert new in ambiguous.err
    assert "name or id 'other'" in unknown.err
    await leafscar(replica, "api-key", "revoke", old)
    assert [key.id for key in (await replica.ListApiKeys()).api_keys] == [new]


async def test_an_option_that_has_no_effect_is_pointed_out(replica, tmp_path):
    path = tmp_path / "notes.jsonl"
    path.write_text('{"id": "a", "text": "Rain.", "readers": ["board"]}\n{"id": "b", "text": "Snow."}\n')
    readers, retention, status = await asyncio.gather(
        leafscar(replica, "ingest", "notes", path, "--readers", "legal"),
        leafscar(replica, "retention", "firm", "--reason", "Rule 17a-4."),
        leafscar(None, "--address", replica.address, "status", LEAFSCAR_HOME=tmp_path),
    )
    assert "not applied to documents with readers of their own: 1" in readers.err
    assert "without --days" in retention.err
    assert "no use of --address" in status.err


async def test_an_empty_path_is_not_the_current_folder(replica, tmp_path, monkeypatch):
    (tmp_path / "private.txt").write_text("Not for the corpus.")
    monkeypatch.chdir(tmp_path)
    assert "The path is empty" in (await leafscar(replica, "ingest", "notes", "", status=1)).err
    assert [corpus.name for corpus in (await replica.ListCorpora()).corpora] == ["firm"]
