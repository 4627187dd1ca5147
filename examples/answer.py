"""Answers a question with any chat model, from the passages that Leafscar finds, and puts the answer on record.

    OPENAI_BASE_URL=http://127.0.0.1:8080/v1 python examples/answer.py MODEL CORPUS "QUESTION" [USER [GROUP]...]

With a USER it acts for that person, which needs the delegate role.
"""

import json
import os
import re
import sys
import urllib.request

from leafscar.client import Client
from leafscar.v1.common_pb2 import Verdict

INSTRUCTIONS = (
    "Answer from the numbered passages alone. Cite each as [1], or with its exact words as [1: “the words”]. "
    "Say so if they do not suffice."
)
CITATION = re.compile(r'\[(\d+)(?::\s*["“](.*?)["”])?\]', re.DOTALL)


def ask(model: str, prompt: str) -> str:
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": prompt}]
    request = urllib.request.Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps({"model": model, "messages": messages}).encode(),
        {
            "Content-Type": "application/json",
            "Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', 'none')}",
        },
    )
    with urllib.request.urlopen(request, timeout=300) as response:
        return str(json.load(response)["choices"][0]["message"]["content"])


def main(model: str, corpus: str, question: str, user: str = "", *groups: str) -> None:
    with Client() as app:
        client = app.on_behalf_of(user, groups) if user else app
        run = client.search(corpus, question, top_k=5, purpose="Answer a question")
        results = {str(number): result for number, result in enumerate(run.results, 1)}
        passages = "\n\n".join(f"[{number}] {each.title}\n{each.text}" for number, each in results.items())
        text = ask(model, f"{passages}\n\nQuestion: {question}")

        # A number that the model made up is recorded too, as a citation of what the run never returned.
        cited = CITATION.findall(text)
        quotes = [(results[n].chunk_id if n in results else f"[{n}]", quote) for n, quote in cited]
        answer = client.record_answer(run.name, text, quotes)

    print(text, end="\n\n")
    for (number, _), citation in zip(cited, answer.citations, strict=True):
        source = results[number].document_id if number in results else "no such passage"
        print(f"[{number}] {source}, {Verdict.Name(citation.verdict)}")
    print(f"On record: {run.name}")


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
