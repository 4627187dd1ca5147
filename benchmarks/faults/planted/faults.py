"""The faults that are planted, each with its kind and the part of the checker that must find it."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from random import Random
from types import ModuleType
from typing import NamedTuple

from benchmarks.faults.callers import Caller, NoOutcome
from benchmarks.faults.checker import access, alarms, erasure, holds, index, ledger, runs
from benchmarks.faults.checker.violations import Kind
from benchmarks.faults.planted.scene import PAST_THE_TRIGGERS, Scene
from benchmarks.faults.told import Grant, Probe, Span, Told
from leafscar.v1.search_pb2 import GetRunRequest
from tests.support.site import ADMIN_TOKEN

Spoil = Callable[[Scene], Awaitable[None] | None]


class Plant(NamedTuple):
    kind: Kind
    part: ModuleType
    spoil: Spoil


PLANTS: list[Plant] = []


def plant(kind: Kind, part: ModuleType) -> Callable[[Spoil], None]:
    return lambda spoil: PLANTS.append(Plant(kind, part, spoil))


@plant(Kind.LOST, runs)
def a_run_is_deleted(scene: Scene) -> None:
    scene.sql("DELETE FROM events WHERE stream = %s", scene.the.run)


@plant(Kind.LOST, ledger)
def a_version_is_deleted(scene: Scene) -> None:
    scene.sql("DELETE FROM contents WHERE (stream, seq) = (%s, %s)", scene.the.corpus, scene.the.seq)


@plant(Kind.SECOND, runs)
def a_result_is_copied(scene: Scene) -> None:
    copy = """INSERT INTO events SELECT stream, seq + 1000, key_id, mac, record FROM events
              WHERE stream = %s AND position('toolCallFinished' IN record) > 0"""
    scene.sql(copy, scene.the.run)


@plant(Kind.STUCK, runs)
def a_run_loses_its_end(scene: Scene) -> None:
    scene.sql(
        "DELETE FROM events WHERE stream = %s AND position('runCompleted' IN record) > 0", scene.the.run
    )


@plant(Kind.STUCK, runs)
def a_run_is_resumed_ten_times(scene: Scene) -> None:
    for _ in range(10):
        scene.add_event(scene.the.run, {"runResumed": {}})


@plant(Kind.STUCK, runs)
def a_run_that_ended_reads_as_running(scene: Scene) -> None:
    scene.sql("UPDATE runs SET state = 'running'")


@plant(Kind.BROKEN, ledger)
def a_record_is_edited(scene: Scene) -> None:
    scene.sql("UPDATE events SET record = record || ' ' WHERE stream = %s AND seq = 2", scene.the.run)


@plant(Kind.DISORDER, ledger)
def an_event_moves_to_the_end_of_the_log(scene: Scene) -> None:
    scene.sql("UPDATE log SET position = 1e12 WHERE stream = %s AND seq = 2", scene.the.corpus)


@plant(Kind.DISORDER, ledger)
def an_event_is_never_sealed(scene: Scene) -> None:
    scene.add_event("planted", {})


@plant(Kind.ERASED_TEXT, erasure)
def a_content_quotes_it(scene: Scene) -> None:
    scene.sql(
        "INSERT INTO contents VALUES (%s, 1000, '', %s)", scene.the.run, scene.the.erased.marker.encode()
    )


@plant(Kind.ERASED_TEXT, erasure)
def a_facet_keeps_it(scene: Scene) -> None:
    keep = "UPDATE versions SET facets = %s WHERE version = %s"
    scene.sql(keep, [f"file={scene.the.erased.marker}"], scene.the.erased_version)


@plant(Kind.ERASED_TEXT, erasure)
def a_new_table_has_it_in_json(scene: Scene) -> None:
    scene.sql("CREATE TABLE planted (entry jsonb)")
    scene.sql("INSERT INTO planted VALUES (jsonb_build_object('title', %s::text))", scene.the.erased.marker)


@plant(Kind.ERASED_TEXT, erasure)
def opensearch_keeps_it(scene: Scene) -> None:
    scene.add_chunk(f"Filed as {scene.the.erased.marker}.")


@plant(Kind.ERASED_TEXT, erasure)
def a_published_file_has_it(scene: Scene) -> None:
    path = scene.stores.folder / "checkpoints" / ".planted"
    path.write_text(scene.the.erased.marker)
    scene.undo.callback(path.unlink)


@plant(Kind.ERASED_TEXT, erasure)
def a_caller_is_shown_it(scene: Scene) -> None:
    scene.told.shown = {scene.the.erased.marker: time.monotonic()}


@plant(Kind.ERASED_TEXT, erasure)
def its_erasure_misses_a_run(scene: Scene) -> None:
    scene.add_event(
        "runs/planted", {"toolCallFinished": {"shown": [{"id": f"{scene.the.erased_version}_0"}]}}
    )


@plant(Kind.HELD, holds)
def an_erasure_of_a_held_document_succeeds(scene: Scene) -> None:
    scene.retell(scene.the.held, erased=_just_now())


@plant(Kind.HELD, holds)
def a_held_document_loses_its_text(scene: Scene) -> None:
    scene.sql("DELETE FROM passages WHERE position(%s IN body) > 0", scene.the.held.marker.encode())


@plant(Kind.HELD, holds)
def a_hold_is_refused_for_no_cause(scene: Scene) -> None:
    scene.retell(scene.the.held, not_found=[_just_now()])


@plant(Kind.HELD, holds)
def the_holds_are_deleted(scene: Scene) -> None:
    scene.sql("DELETE FROM holds")


@plant(Kind.STALE_HOLD, holds)
def a_hold_comes_back(scene: Scene) -> None:
    scene.sql("INSERT INTO holds (id, corpus, seq) VALUES ('planted', %s, 1)", scene.the.corpus)


@plant(Kind.STALE_HOLD, holds)
def an_erasure_is_blocked_by_no_hold(scene: Scene) -> None:
    scene.retell(scene.the.erased, blocked=[_just_now()])


@plant(Kind.STALE_GRANT, access)
def a_revoked_grant_comes_back(scene: Scene) -> None:
    give = "INSERT INTO grants (principal_key, principal, corpus, role) VALUES ('planted', %s, %s, %s)"
    scene.sql(give, *scene.the.revoked, access.SEARCH_ROLE)


@plant(Kind.STALE_GRANT, access)
def a_caller_without_it_is_let_in(scene: Scene) -> None:
    scene.told.probes = [Probe(Grant("key:planted", scene.the.corpus), granted=False, admitted=True)]


@plant(Kind.LOST_GRANT, access)
def the_grants_are_deleted(scene: Scene) -> None:
    scene.sql("DELETE FROM grants")


@plant(Kind.LOST_GRANT, access)
def a_caller_with_it_is_kept_out(scene: Scene) -> None:
    scene.told.probes = [Probe(Grant("key:planted", scene.the.corpus), granted=True, admitted=False)]


@plant(Kind.INDEX, index)
def opensearch_gains_a_chunk(scene: Scene) -> None:
    scene.add_chunk("Nobody ingested this.")


@plant(Kind.INDEX, index)
def opensearch_misses_a_deletion(scene: Scene) -> None:
    query = "SELECT document_key FROM versions WHERE corpus = %s AND valid_to IS NULL LIMIT 1"
    [(key,)] = scene.connection.execute(query, (scene.the.corpus,))
    scene.add_event(scene.the.corpus, {"documentDeleted": {"documentKey": key}})


@plant(Kind.INDEX, index)
def a_version_loses_its_vectors(scene: Scene) -> None:
    scene.sql(f'DELETE FROM vectors."{scene.corpus_id}" WHERE version = %s', scene.the.version)


@plant(Kind.INDEX, index)
def a_version_leaves_the_grep_table(scene: Scene) -> None:
    scene.sql("DELETE FROM chunks WHERE version = %s", scene.the.version)


@plant(Kind.ALARM, alarms)
def a_run_fails_for_a_bug(scene: Scene) -> None:
    scene.add_event(scene.the.run, {"runFailed": {"failure": "FAILURE_INTERNAL"}})


@plant(Kind.ALARM, alarms)
def a_run_is_cut_short_for_time(scene: Scene) -> None:
    scene.add_event(scene.the.run, {"runCompleted": {"cutShort": "CUT_SHORT_TIME"}})


@plant(Kind.ALARM, alarms)
async def a_replica_answers_data_loss(scene: Scene) -> None:
    """The forgery is committed, so that a replica meets it and a caller hears the real answer."""
    flip = "UPDATE events SET mac = set_bit(mac, 0, 1 - get_bit(mac, 0)) WHERE stream = %s AND seq = 2"
    owner, heard = scene.undo.enter_context(scene.stores.connect()), Told()
    owner.execute(PAST_THE_TRIGGERS)
    owner.execute(flip, (scene.the.run,))
    scene.undo.callback(owner.execute, flip, (scene.the.run,))
    async with Caller([scene.address], ADMIN_TOKEN, heard, Random(0)) as caller:
        with suppress(NoOutcome):
            await caller.send("search_service.GetRun", GetRunRequest(run=scene.the.run))
    scene.told.alarms = heard.alarms


def _just_now() -> Span:
    return Span(now := time.monotonic(), now)
