"""Answers a question with any chat model, from the passages that Leafscar finds.

    OPENAI_BASE_URL=http://127.0.0.1:8080/v1 python examples/answer.py MODEL CORPUS "QUESTION"

The run's name is printed with the answer. Keep the two together: it leads an auditor to the evidence.
"""

import json
import os
import sys
import urllib.request

from leafscar.client import Client

INSTRUCTIONS = "Answer from the numbered passages alone, and cite them as [1]. Say so if they do not suffice."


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


def main(model: str, corpus: str, question: str) -> None:
    with Client() as client:
        run = client.search(corpus, question, top_k=5)

    numbered = list(enumerate(run.results, 1))
    passages = "\n\n".join(f"[{number}] {result.title}\n{result.text}" for number, result in numbered)
    print(ask(model, f"{passages}\n\nQuestion: {question}"), end="\n\n")
    for number, result in numbered:
        print(f"[{number}] {result.document_id}, characters {result.start}-{result.end}")
    print(f"Evidence on record: {run.name}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
