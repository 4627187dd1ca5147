from tests.support.cli import leafscar
from tests.support.two_corpora import ingest_both


async def test_a_conversation_from_the_first_search_to_its_erasure(replica):
    await ingest_both(replica)
    [first] = (await leafscar(replica, "search", "contracts", "Verrow's liability cap", "--json")).lines
    shown = (
        await leafscar(
            replica, "search", "policies, contracts", "Which law governs it?", "--follows", first["name"]
        )
    ).out
    assert "kept to 1 document of the conversation" in shown and "contracts: verrow" in shown
    second = shown.split()[0]

    cite = f"{first['results'][0]['chunkId']}=capped at €1 million"
    said = second, "€1m, or $2,000,000", "--cite", cite, "--model", "writer", "--prompt", "v7"
    [answer] = (await leafscar(replica, "answer", *said, "--json")).lines
    assert (answer["unsupportedFigures"], answer["model"], answer["prompt"]) == (
        ["$2,000,000"],
        "writer",
        "v7",
    )
    assert "1 figure in no cited passage: $2,000,000" in (await leafscar(replica, "answer", *said)).out
    await leafscar(replica, "feedback", second, "--rating", "down", "--comment", "Invented.")
    assert "Rated down. Invented." in (await leafscar(replica, "run", "get", second)).out
    assert "unsupported, rated down" in (await leafscar(replica, "audit", "runs", "policies")).out

    held = "--conversation", second, "--reason", "A dispute."
    assert "began in contracts" in (await leafscar(replica, "hold", "place", "policies", *held, status=1)).err
    exported = await leafscar(
        replica, "audit", "export", "--corpus", "policies", "--conversation", second, status=1
    )
    assert "did not begin in policies" in exported.err
    for options, runs in (([], 1), (["--conversation"], 2)):
        [plan] = (await leafscar(replica, "erase-run", second, *options, "--preview", "--json")).lines
        assert plan["runCount"] == runs
