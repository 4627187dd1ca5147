"""The dashboards and the alerts, under a real Prometheus."""

import asyncio
import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

from leafscar.client import AsyncClient
from leafscar.operations.local.service import Service
from leafscar.v1.review_pb2 import (
    RecordJudgmentRequest,
    ReviewAnswerRequest,
    SampleAnswersRequest,
    SamplePrunesRequest,
)
from tests.servers import install, processes
from tests.support.cli import variables_of
from tests.support.completions import answer, calls, prune, search
from tests.support.model_server import ModelServer
from tests.support.site import ADMIN_TOKEN, FIRM, eventually

pytestmark = pytest.mark.servers

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = [
    rule
    for group in yaml.safe_load((DEPLOY / "prometheus/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
]
SCRIPT = [
    calls(search("canteen")),
    calls(prune("4_0", "5_0")),
    calls(search("vessel lease cap")),
    answer("2_0"),
]


def query(prometheus, expression):
    for variable, value in {"$__rate_interval": "5m", "$__range": "1h", "$policy": ".+"}.items():
        expression = expression.replace(variable, value)
    found = json.loads(processes.fetch(f"{prometheus}/api/v1/query?{urlencode({'query': expression})}"))
    return [float(series["value"][1]) for series in found["data"]["result"] if series["value"][1] != "NaN"]


def empty_panels(prometheus):
    dashboards = [json.loads(path.read_text()) for path in (DEPLOY / "grafana/dashboards").glob("*.json")]
    panels = [panel for dashboard in dashboards for panel in dashboard["panels"]]
    assert len(dashboards) == 3
    return [
        panel["title"]
        for panel in panels
        if not all(query(prometheus, each["expr"]) for each in panel["targets"])
    ]


def test_each_alert_fires_in_a_promtool_test():
    cases = yaml.safe_load((DEPLOY / "prometheus/alerts_test.yaml").read_text())["tests"]
    fired = {check["alertname"] for case in cases for check in case["alert_rule_test"] if check["exp_alerts"]}
    assert fired == {rule["alert"] for rule in RULES}
    subprocess.run([install.promtool(), "test", "rules", DEPLOY / "prometheus/alerts_test.yaml"], check=True)
    subprocess.run([install.promtool(), "check", "config", DEPLOY / "prometheus/prometheus.yaml"], check=True)


async def test_every_panel_has_data_and_prunes_count_once_across_replicas_and_a_crash(site, tmp_path):
    async with ModelServer(SCRIPT, delay=0.2) as model:
        with ExitStack() as stack:
            variables = variables_of(site.settings(model_url=model.url, lease_seconds=2))
            first, second = replicas = [Service(tmp_path / name, variables) for name in ("first", "second")]
            for replica in replicas:
                stack.callback(replica.stop)
                await asyncio.to_thread(replica.start)
            targets = [urlsplit(replica.metrics_url).netloc for replica in replicas]
            prometheus = stack.enter_context(processes.prometheus(tmp_path, targets))

            def crash_after_a_prune(event):
                if event.HasField("chunks_pruned"):
                    os.kill(first.pid, signal.SIGKILL)

            async with AsyncClient(f"ipv4:{first.address},{second.address}", token=ADMIN_TOKEN) as both:
                await both.ingest("firm", [{"id": id_, "text": text} for id_, text in FIRM.items()])
                await asyncio.gather(*(both.search("firm", "the cap") for _ in range(4)))
                await eventually(lambda: query(prometheus, "leafscar_chunks_pruned_total") == [8, 8], 60)
                async with AsyncClient(first.address, token=ADMIN_TOKEN, patience=60) as doomed:
                    searching = asyncio.create_task(
                        doomed.search("firm", "the cap", on_event=crash_after_a_prune)
                    )
                    await eventually(lambda: not first.running)
                    await asyncio.to_thread(first.start)
                    await searching
                await asyncio.gather(*(both.search("firm", "the cap") for _ in range(4)))
                drawn = await both.review.SamplePrunes(SamplePrunesRequest(corpus="firm", count=4))
                for number, each in enumerate(drawn.prunes):
                    verdict = {"chunk_id": each.chunk.id, "relevant": number == 0, "sample": drawn.sample}
                    await both.review.RecordJudgment(RecordJudgmentRequest(run=each.run, **verdict))
                for text in ("It is capped.", "It is €13 million."):
                    await both.record_answer(run := drawn.prunes[0].run, text)
                    await both.record_feedback(run, "down")
                    await both.review.SampleAnswers(SampleAnswersRequest(corpus="firm"))
                    await both.review.ReviewAnswer(
                        ReviewAnswerRequest(run=run, assessment="ASSESSMENT_RIGHT")
                    )
                    await asyncio.sleep(2)

            await eventually(lambda: query(prometheus, "leafscar_prune_accuracy") == [0.75, 0.75])
            [(in_ledger,)] = site.sql(
                "SELECT sum(jsonb_array_length(record #> '{chunksPruned,chunks}')) FROM audit.events"
            )
            assert query(prometheus, "leafscar_chunks_pruned_total") == [in_ledger] * 2 == [18, 18]
            assert query(prometheus, "sum(leafscar_takeovers_total)") == [1]
            await eventually(lambda: query(prometheus, "leafscar_answer_accuracy") == [1, 1])
            assert query(prometheus, 'sum(leafscar_answers_total{checks="failed"})') == [1]
            assert empty_panels(prometheus) == []
            for name in {name for rule in RULES for name in re.findall(r"leafscar_\w+", rule["expr"])}:
                assert query(prometheus, name), name
