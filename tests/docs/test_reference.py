import asyncio
import re
from dataclasses import replace

import pytest
import yaml

from leafscar import errors
from leafscar.operations.telemetry import Snapshot, Telemetry
from leafscar.v1.common_pb2 import ErrorReason
from leafscar.v1.events_pb2 import Event
from tests.docs import reference
from tests.servers.processes import fetch, free_port
from tests.support.offline import Offline


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert page.read_text() == reference.current(page), "Run: python -m tests.docs.reference"


def test_the_proto_files_list_every_error_reason():
    kinds = [kind for kind in vars(errors).values() if hasattr(kind, "reason")]
    assert {f"ERROR_REASON_{kind.reason}" for kind in kinds} == set(ErrorReason.keys()[1:])


async def test_every_metric_and_alert_is_documented():
    telemetry = Telemetry(metrics_listen=(address := f"127.0.0.1:{free_port()}"))
    telemetry.observe(
        Snapshot(
            {("builtin", "prunes_judged_right"): 1, ("builtin", "answers_judged_right"): 1},
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            False,
        )
    )
    offline = Offline()
    telemetry.committed(replace(offline.run, end=Event(run_cancelled={})), offline.events)
    telemetry.refused("Search")
    with telemetry.stage("commit"), telemetry.request("Search"):
        pass
    await asyncio.sleep(0.5)  # Histograms are recorded in batches.
    exported = set(
        re.findall(r"^# TYPE ((?:leafscar|rpc)_\w+)", fetch(f"http://{address}/metrics"), re.MULTILINE)
    )
    telemetry.close()
    page = (reference.DOCS / "observability.md").read_text()
    assert set(re.findall(r"`((?:leafscar|rpc_server)_\w+)`", page)) == exported
    groups = yaml.safe_load((reference.DOCS.parent / "deploy/prometheus/alerts.yaml").read_text())["groups"]
    assert set(re.findall(r"`(Leafscar\w+)`", page)) == {
        rule["alert"] for group in groups for rule in group["rules"]
    }


async def test_the_python_examples_run(replica, monkeypatch):
    monkeypatch.setenv("LEAFSCAR_ADDRESS", replica.address)
    monkeypatch.setenv("LEAFSCAR_TOKEN", replica.token)
    blocks = re.findall(r"```python\n(.*?)```", (reference.DOCS / "api.md").read_text(), re.DOTALL)
    await asyncio.to_thread(exec, "\n".join(blocks), {})
    runs = (await replica.ListRuns(corpus="notes")).runs
    assert [run.policy for run in runs] == ["builtin", "builtin", "builtin", "external", "builtin", "builtin"]
