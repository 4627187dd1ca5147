"""A compliance officer meets nine requests from the command line, with no admin's help. All people are fiction."""

import csv
import io
import re
from datetime import UTC, datetime
from functools import partial
from zipfile import ZipFile

from leafscar.cli import sample
from tests.services.governance.test_erasure import places_holding
from tests.support.cli import leafscar
from tests.support.completions import answer, calls, prune, search
from tests.support.site import Script

CONTRACT, PERSON = "contracts/ondrey-systems.md", "people/maren-okonedo.md"
CEILING = "What is the ceiling on Ondrey's liability?"
CARELESS = Script(
    calls(search(CEILING)),
    lambda run: calls(
        prune(next(iter(run.seen))), search("Ondrey ceiling losses"), search("Ondrey fraud ceiling")
    ),
    lambda run: answer(run.live[-1].id),
)


async def test_the_nine_requests(site, tmp_path, long_ago):
    key, today = site.keys.verifier_keys[-1], datetime.now(UTC).date().isoformat()
    async with site.serve(policies={"careless": CARELESS}) as one, site.serve() as two:
        admin = partial(leafscar, one)
        with long_ago():
            await admin("ingest", "bank", sample.FOLDER)
            old = (await one.acting_for("tomas").search("gifts", corpus="bank", top_k=1)).name
        await one.ingest(
            {"note": {"text": "Maren Okonedo has asthma.", "readers": ["hr"], "metadata": {"matter": "hr"}}},
            corpus="bank",
        )
        await one.ingest(
            {"claim": {"text": "Our claim is against Ondrey.", "metadata": {"matter": "17"}}}, corpus="bank"
        )
        await admin("retention", "bank", "--days", 90, "--reason", "Records policy")
        portal = await one.user("portal", "search", corpus="bank")
        await admin("access", "grant", "bank", "key:portal", "delegate", "--group", "legal", "--group", "hr")
        app = partial(leafscar, portal)
        officer = partial(
            leafscar, two.with_token((await one.user("officer", "audit", "records", corpus="*")).token)
        )

        async def ask(user, query, *options):
            return (await app("search", "bank", query, "--on-behalf-of", user, "--json", *options)).lines[0]

        matter = "--label", "matter=17", "--policy", "single-pass", "--top-k", 1
        run = await ask("ines", CEILING, "--purpose", "=Advice to the board", *matter)
        name, cited = run["name"], run["results"][0]["chunkId"]
        given = await app(
            "answer",
            name,
            "It is £2.4m.",
            "--cite",
            f"{cited}=£2,400,000",
            "--cite",
            "1_9",
            "--on-behalf-of",
            "ines",
        )
        assert "quote found" in given.out and "not returned" in given.out
        await app("run", "get", name, "--on-behalf-of", "tomas", status=1)
        about_her = (
            await ask(
                "tomas",
                "Is Maren Okonedo ill?",
                "--user-group",
                "hr",
                "--policy",
                "single-pass",
                "--filter",
                "matter=hr",
            )
        )["name"]

        # 1. What did this user search for in this period, what were they shown, and why?
        listed = await officer("audit", "runs", "--user", "ines", "--since", today, "--until", today, "--csv")
        [row] = csv.DictReader(io.StringIO(listed.out))
        assert (row["query"], row["purpose"], row["labels"]) == (
            CEILING,
            "'=Advice to the board",
            "matter=17",
        )
        assert row["returned"].startswith(CONTRACT)

        # 2. Which answers cite a version that has since changed?
        before = datetime.now(UTC).isoformat()
        assert (await officer("audit", "stale", "--json")).lines == []
        await one.ingest(
            {
                CONTRACT: "Ondrey Systems answers for direct losses up to a ceiling of £900,000, but for fraud."
            },
            corpus="bank",
            allow_takeover=True,
        )
        [stale] = (await officer("audit", "stale", "bank", "--json")).lines
        assert (stale["run"], stale["documentId"], stale["user"]) == (name, CONTRACT, "ines")
        assert (
            name in (await officer("audit", "exposure", "bank", CONTRACT, "--version", stale["version"])).out
        )
        assert "£2,400,000" in (await ask("ines", CEILING, "--as-of", before, *matter))["results"][0]["text"]

        # 7. Why was this missing?
        assert (await officer("audit", "why", name, "note", "--json")).lines[0][
            "reason"
        ] == "MISSING_NOT_PERMITTED"
        assert "Cut by top k" in (await officer("audit", "why", name, "claim")).out

        # 8. Review this week's suspect prunes.
        await ask("ines", CEILING, "--policy", "careless")
        [suspect] = (await officer("audit", "suspects", "bank", "--since", today, "--strong", "--json")).lines
        assert suspect["chunk"]["passage"]["document"] == CONTRACT
        assert "Waiting: 0 suspect prunes" in (await officer("review", "bank", "--suspects", typed="y\n")).out

        # 6. Give the regulator these runs.
        await officer(
            "audit", "export", "--label", "matter=17", "--only-returned", "-o", package := tmp_path / "17.zip"
        )
        checked = await leafscar(None, "verify", package, "--key", key)
        assert "2 runs" in checked.out and "Prompts not replayed" in checked.out
        with ZipFile(package) as archive:
            everything = b"".join(map(archive.read, archive.namelist())).decode()
        assert "It is £2.4m." in everything and "Our claim" not in everything

        # 5. Hold this matter, with the searches about it, future ones too.
        selectors = "--label", "matter=17", "--filter", "matter=17", "--with-runs"
        hold = (await officer("hold", "place", "bank", *selectors, "--reason", "Claim", "--json")).lines[0][
            "holdId"
        ]
        later = (await ask("tomas", "claim", "--filter", "matter=17", "--policy", "single-pass"))["name"]
        overriding = "--reason", "Request 114", "--override-retention", "Counsel's advice", "--yes"
        assert "Only an admin" in (await officer("erase-run", later, *overriding, status=1)).err
        assert hold in (await admin("erase-run", later, *overriding, status=1)).err
        await officer("hold", "release", "bank", hold, "--reason", "Impatience", status=1)

        # 3. What do we hold on this person?
        found = await officer("audit", "find", "maren okonedo", "--json")
        assert {each.get("documentId") or each["run"] for each in found.lines} == {
            CONTRACT,
            PERSON,
            "note",
            about_her,
        }
        assert "asthma" not in found.out

        # 4. Erase them. The held runs saw the old contract, so it stays until the hold ends.
        preview = await officer("erase-found", "Maren Okonedo", "--preview")
        assert hold in preview.out and "retention period" in preview.out
        assert "had to stay" in (await admin("erase-found", "Maren Okonedo", *overriding, status=1)).err
        await admin("hold", "release", "bank", hold, "--reason", "Settled")
        certificate = tmp_path / "114.jsonl"
        await admin(
            "erase-found", "Maren Okonedo", *overriding[:-1], "--certificate", certificate, typed="y\n"
        )
        assert places_holding(site, "Okonedo", stale["version"]) == set()
        assert re.search(
            "admin.*Request 114.*Counsel's advice",
            (await leafscar(None, "verify", certificate, "--key", key)).out,
            re.DOTALL,
        )
        assert "£900,000" in (await ask("ines", CEILING, *matter))["results"][0]["text"]
        await admin("erase-user", "ines", *overriding)
        assert (await officer("audit", "runs", "--user", "ines", "--json")).lines == []

        # 9. Dispose of what is past retention.
        due = (await officer("dispose", "bank", "--keep-current", "--preview", "--json")).lines
        assert [each["run"] for each in due if "run" in each] == [old]
        await officer("dispose", "bank", "--keep-current", "--reason", "The schedule", typed="n\n", status=1)
        await officer("dispose", "bank", "--keep-current", "--reason", "The schedule", "--yes")
        assert (await one.DescribeRun(run=old)).run.query == ""

        await admin("rebuild")
        assert "The ledger verifies:" in (await officer("audit", "verify")).out


async def test_a_package_takes_runs_of_several_corpora_and_of_a_deleted_one(replica, tmp_path):
    await replica.ingest({"lease": "A vessel lease."}, corpus="other")
    runs = [(await replica.search(corpus=corpus)).name for corpus in ("firm", "firm", "other")]
    auditor, export = await replica.user("auditor", "audit"), ("audit", "export", "-o", tmp_path / "runs.zip")
    assert "3 runs" in (await leafscar(replica, *export, *runs)).err
    await replica.DeleteCorpus(corpus="firm")
    await replica.CreateCorpus(name="firm")
    assert "2 runs" in (await leafscar(auditor, *export, *runs[:2])).err


async def test_an_erasure_that_finds_no_one_says_so(replica):
    await replica.acting_for("tomas").search()
    sure = "--reason", "Request 114", "--yes"
    assert "No user of that name" in (await leafscar(replica, "erase-user", "tomaz", *sure)).err
    assert "only requests" in (await leafscar(replica, "erase-found", "tomaz", "--preview")).err
    assert "No user of that name" not in (await leafscar(replica, "erase-user", "tomas", *sure)).err


async def test_an_erasure_that_breaks_off_names_what_it_has_done(site, replica):
    await replica.ingest({"note": "Zyxwvut is ill."}, corpus="other")
    site.block_writes("other")
    done = await leafscar(replica, "erase-found", "Zyxwvut", "--reason", "Request 114", "--yes", status=1)
    [(erasure,)] = site.sql("SELECT id FROM erasures WHERE 6 = ANY (versions)")
    assert erasure in done.err


async def test_a_text_that_only_a_kept_document_holds_is_not_said_to_be_nowhere(replica):
    done = await leafscar(replica, "erase-found", "Zyxwvut", "--keep", "chair", "--preview")
    assert "No document" not in done.err


async def test_an_earlier_version_is_printed_by_its_number(replica):
    await replica.ingest({"cap": "A corrected cap."})
    assert "TL-204" in (await leafscar(replica, "document", "get", "firm", "cap", "--version", 4)).out
