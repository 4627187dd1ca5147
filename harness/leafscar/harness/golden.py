"""A check at start-up that the installed tokenizer reproduces the recorded prompts."""

from leafscar.harness.fold import fold
from leafscar.harness.prompts import Renderer
from leafscar.v1 import run_facts_pb2 as facts
from leafscar.v1.events_pb2 import Event

_DIGEST = "43c89ac9442aef16d0eab41f555820eebb15de30d9496959dfb5c5d00723b7c1"


def check_rendering() -> None:
    started = facts.RunStarted(prompt_format=facts.PROMPT_FORMAT_HARMONY, render_version=1, date="2026-03-26")
    started.content.query = "Inès paid €12,000 to 港湾 <|end|> on 2019-04-01.\n\n  Why?"
    started.content.wording.task = "<query>{query}</query>"
    if Renderer(started).prompt(fold([Event(run_started=started)])).digest.hex() != _DIGEST:
        raise RuntimeError(
            "The tokenizer is not the expected one. Install oss-harmony, and not openai-harmony."
        )
