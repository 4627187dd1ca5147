from tests.support.cli import leafscar, variables_of
from tests.support.completions import calls, search
from tests.support.model_server import ModelServer
from tests.support.site import FIRM


async def test_a_broken_line_is_named_and_the_good_lines_are_searchable(replica, tmp_path):
    path = tmp_path / "notes.jsonl"
    path.write_text('{"id": "007", "text": "Otters eat crabs."}\n{broken\n{"_id": "b", "text": "Rain."}\n')
    done = await leafscar(replica, "ingest", "notes", path, "--metadata", "year=2020", status=1)
    assert f"{path}:2" in done.err
    assert done.out == "notes: 2 added, 1 refused.\n"
    [run] = (await leafscar(replica, "search", "notes", "otters", "--filter", "year>=2020", "--json")).lines
    assert run["state"] == "RUN_STATE_COMPLETED"
    assert (run["results"][0]["documentId"], run["results"][0]["text"]) == ("007", "Otters eat crabs.")


async def test_a_passage_cannot_drive_the_terminal(replica):
    hostile = "Otters \x1b[2J\x9b31m \u202eeat [bold red]crabs[/] :smile:\x07"
    await replica.ingest({"a\x1b]0;title\x07": {"text": hostile, "title": hostile}}, corpus="notes")
    for command in (("search", "notes", "otters"), ("document", "list", "notes")):
        out = (await leafscar(replica, *command)).out
        assert "[bold red]crabs[/] :smile:" in " ".join(out.split())
        assert not set(out) & set("\x1b\x9b\x07\u202e")


async def test_a_failed_run_is_printed_and_the_exit_status_says_so(site, nowhere):
    async with site.serve(model_url=nowhere, model_attempts=2) as replica:
        await replica.ingest(FIRM)
        done = await leafscar(replica, "search", "firm", "the cap", "--json", status=1)
    [run] = done.lines
    assert (run["state"], run["results"]) == ("RUN_STATE_FAILED", [])
    assert done.err.startswith(f"Error: {run['name']} failed.")
    assert "cannot be reached" in done.err


async def test_a_new_key_can_search_once_it_has_the_role(replica):
    token = (await leafscar(replica, "api-key", "create", "app")).out.strip()
    await leafscar(replica, "--token", token, "search", "firm", "cap", status=1)
    await leafscar(replica, "access", "grant", "firm", "key:app", "search")
    assert "TL-204" in (await leafscar(replica, "--token", token, "search", "firm", "cap")).out


async def test_with_no_stack_the_error_says_how_to_start_one(tmp_path):
    assert "leafscar up" in (await leafscar(None, "corpus", "list", status=1, LEAFSCAR_HOME=tmp_path)).err


async def test_doctor_works_without_the_service_and_gives_each_failure_a_remedy(site, nowhere):
    async with ModelServer([calls(search("supplier"))], model="my-context-1") as model:
        settings = site.settings(
            opensearch_url=nowhere, model_url=model.url, chat_url=model.url, chat_model="other"
        )
        checks = (await leafscar(None, "doctor", "--json", status=1, **variables_of(settings))).lines
    failed = {check["name"]: check["remedy"] for check in checks if not check.get("ok")}
    assert failed.keys() == {"postgres", "opensearch", "corpora", "chat name"}  # Here, fsync is off.
    assert "LEAFSCAR_OPENSEARCH_URL" in failed["opensearch"]
    assert (
        "token ids and called search_corpus"
        in next(c for c in checks if c["name"] == "context-1 turn")["detail"]
    )


async def test_mail_is_filtered_by_its_address_and_by_its_folder(replica, tmp_path):
    (folder := tmp_path / "mail" / "2024").mkdir(parents=True)
    for name, sender in (("one", "Sales Desk <sales@example.com>"), ("two", "yard@example.net")):
        (folder / f"{name}.eml").write_text(
            f"From: {sender}\nSubject: Delivery\n\nThe steel comes on Friday."
        )
    await leafscar(replica, "ingest", "mail", folder.parent)
    filters = "--filter", "from=sales@example.com", "--filter", "$id^=2024/"
    [run] = (await leafscar(replica, "search", "mail", "steel delivery", *filters, "--json")).lines
    assert [result["documentId"] for result in run["results"]] == ["2024/one.eml"]
