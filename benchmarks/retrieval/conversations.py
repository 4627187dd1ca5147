"""Recall on the `contracts` set when its questions are asked as follow-ups, and when it is split over three corpora.

    python -m benchmarks.retrieval.conversations FOLDER

Each question names its contract in one phrase, which a follow-up replaces. The question before it is another of
the set's, and no answer is recorded in between. Recall is the share of the evidence within the first 8,000 characters.
"""

import asyncio
import random
import re
from pathlib import Path

from benchmarks.retrieval import stage
from leafscar.client import AsyncClient
from leafscar.evaluation.questions import load_questions
from leafscar.evaluation.spans import summarize_spans
from leafscar.readers import read_paths

THE_CONTRACT = re.compile(
    r"\b(?:[Dd]oes|in|under|of|assign|governs|terminate|after|by) (the (?!warranty).+?)"
    r"(?: expire| if a party| give\?| without cause| restrict| ends\?| set liquidated| bar a| forbid|\?$)"
)
THIRDS = ["third-1", "third-2", "third-3"]


def phrase_in(question):
    return THE_CONTRACT.search(question.text)[1]


def ways_to_ask(question, others, chance):
    """By name, the turns of a conversation that ends in this question."""
    phrase, contract = phrase_in(question), question.evidence[0].document
    same = [each.text for each in others if each.evidence[0].document == contract and each is not question]
    elsewhere = chance.choice([each for each in others if each.evidence[0].document != contract])
    first = chance.choice(same or [f"Who are the parties to {phrase}?"])
    about_it = question.text.replace(phrase, "it")
    return {
        "the full question": [question.text],
        "“it”": [first, about_it],
        "“it”, in a third turn": [first, "Who signed it?", about_it],
        "“the contract”": [first, question.text.replace(phrase, "the contract")],
        "in full, after another contract": [elsewhere.text, question.text],
        "“What about …?”, after another contract": [
            question.text.replace(phrase, phrase_in(elsewhere)),
            f"What about {phrase}?",
        ],
        "“it”, with no conversation": [about_it],
    }


async def last_run(client, corpora, turns, policy):
    run = None
    for turn in turns:
        run = await client.search(corpora, turn, policy=policy, follows=run and run.name)
    return run


async def main(options):
    questions, chance = load_questions(options.folder / "questions.jsonl"), random.Random(0)
    conversations = [ways_to_ask(question, questions, chance) for question in questions]
    documents = list(read_paths([options.folder / "corpus.jsonl"]))
    cases = [(way, ["whole"]) for way in conversations[0]] + [
        (way, THIRDS) for way in ("the full question", "“it”")
    ]
    with stage.servers(options.keep) as servers:
        async with stage.replica(servers) as api, AsyncClient(api.address, token=api.token) as client:
            await client.ingest("whole", documents)
            for at, corpus in enumerate(THIRDS):
                await client.ingest(corpus, documents[at :: len(THIRDS)])
            for way, corpora in cases:
                runs = [await last_run(client, corpora, each[way], options.policy) for each in conversations]
                found = summarize_spans(zip((each.evidence for each in questions), runs, strict=True))
                figures = (
                    f"{name} {100 * found[name].mean:.1f} ± {100 * found[name].standard_error:.1f}"
                    for name in ("recall@8000", "wrong", "weak")
                )
                stage.row(way, len(corpora), *figures)


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--policy", default="builtin")
    asyncio.run(main(parser.parse_args()))
