"""Faults that release 0.2.0 had, and others like them. Each function puts one in, for the model to find."""

from dataclasses import replace

from leafscar.corpus.ingest import walls
from leafscar.governance.access.reading import Reader
from leafscar.governance.retention import erasure, protection, reach
from leafscar.governance.retention.plan import Obstacle, Plan
from leafscar.ledger import erasing
from leafscar.ledger.archive import reading
from leafscar.operations.repairs import lost_documents, recovery
from leafscar.operations.repairs.lost_documents import LostDocuments
from leafscar.operations.repairs.lost_erasures import LostErasure
from leafscar.record.withholding import RunRecord
from leafscar.search.backtests import tests


def a_restore_erases_by_numbers_that_are_used_again(patch):
    async def taken(self, _):
        first = self.event.erasure_applied
        return {*first.versions, *first.erased_runs, *first.redacted_runs, *first.notes}

    patch.setattr(LostErasure, "_taken", taken)
    patch.setattr(recovery, "_SKIP_TO", "SELECT %s::int")


def a_hold_with_runs_lets_them_be_redacted(patch):
    cover = protection._HoldCoverage.of

    async def protection_of(ledger, connection, corpus, extents, time):
        with patch.context() as meanwhile:
            if not any(extent.subject.whole for extent in extents):
                meanwhile.setattr(
                    protection._HoldCoverage, "of", lambda *terms: cover(*terms[:-1], with_runs=False)
                )
            return await protection.protection_of(ledger, connection, corpus, extents, time)

    patch.setattr(erasure, "protection_of", protection_of)


def a_preview_does_not_bind_what_stays(patch):
    digest = Plan.digest.fget

    def as_if_all_went(plan):
        return digest(replace(plan, steps=[step._replace(obstacle=Obstacle()) for step in plan.steps]))

    patch.setattr(Plan, "digest", property(as_if_all_went))


def a_restore_reopens_documents(patch):
    patch.setattr(LostDocuments, "_events", lambda *_, **__: [])


def an_auditor_reads_past_readers(patch):
    patch.setattr(RunRecord, "withhold", lambda *_: None)


def an_export_holds_all_that_was_read(patch):
    patch.setattr(RunRecord, "withhold_unreturned", lambda _: None)


def a_wall_is_lowered_by_forgetting_it(patch):
    patch.setattr(walls, "lowers", lambda *_: False)


def a_restore_lowers_walls(patch):
    restriction = lost_documents.restriction
    patch.setattr(lost_documents, "restriction", lambda key, readers, _: restriction(key, readers))


def an_erasure_leaves_the_source(patch):
    patch.setattr(erasing, "_OF_ORIGINALS", "SELECT %s::int[]")


def an_erasure_spares_the_runs_that_follow(patch):
    patch.setattr(reach, "_REACHED", reach._REACHED.replace("this.name = ANY (later.follows)", "false"))


def only_the_erasing_corpus_s_holds_count(patch):
    patch.setattr(protection, "_GOVERNING", f"{protection._GOVERNING} AND false")


def a_role_on_one_corpus_opens_a_run_of_two(patch):
    of = Reader.of
    patch.setattr(Reader, "of", lambda caller, roles, _=None: of(caller, roles))


def a_follow_up_is_read_past_what_it_recalls(patch):
    patch.setattr(RunRecord, "_recalled", ())


def an_erasure_leaves_the_comments(patch):
    streams_about = erasing.streams_about
    patch.setattr(erasing, "streams_about", lambda run: streams_about(run)[:1])


def an_erasure_spares_the_tests(patch):
    patch.setattr(reach, "_REACHED", reach._REACHED.replace("repeats = reached.name", "false"))


def a_test_has_other_rights_than_its_user(patch):
    searcher_of = tests.searcher_of

    async def wider(connection, start):
        return replace(await searcher_of(connection, start), groups=["legal", "board"])

    patch.setattr(tests, "searcher_of", wider)


def an_erasure_spares_archived_runs(patch):
    patch.setattr(reading, "is_taken", lambda *_: False)


FAULTS = (
    a_restore_erases_by_numbers_that_are_used_again,
    a_hold_with_runs_lets_them_be_redacted,
    a_preview_does_not_bind_what_stays,
    a_restore_reopens_documents,
    an_auditor_reads_past_readers,
    an_export_holds_all_that_was_read,
    a_wall_is_lowered_by_forgetting_it,
    a_restore_lowers_walls,
    an_erasure_leaves_the_source,
    an_erasure_spares_the_runs_that_follow,
    only_the_erasing_corpus_s_holds_count,
    a_role_on_one_corpus_opens_a_run_of_two,
    a_follow_up_is_read_past_what_it_recalls,
    an_erasure_leaves_the_comments,
    an_erasure_spares_the_tests,
    a_test_has_other_rights_than_its_user,
    an_erasure_spares_archived_runs,
)
