"""The rule of an ingest, through the RPCs alone."""

import random
from typing import NamedTuple

import pytest

from leafscar.ledger import Author, Ledger
from leafscar.v1.events_pb2 import Event
from tests.services.corpus.test_ingest import outcomes

SOURCES = "", "smith", "jones"


class Stored(NamedTuple):
    source: str
    text: str
    readers: tuple[str, ...]


def origin(source, id_):
    return {"origin": {"folder": source, "file": f"{source}/{id_}"}} if source else {}


class Model:
    def __init__(self):
        self.current, self.last, self.history = {}, {}, []

    def is_restricted(self, source):
        ids = [id_ for id_, owner in self.history if owner == source]
        is_mixed = any(each.source == source and not each.readers for each in self.current.values())
        return bool(ids) and bool(self.last[ids[-1]].readers) and not is_mixed

    def ingest(self, id_, new, *, allow_takeover, allow_public, sync):
        held, last = self.current.get(id_), self.last.get(id_)
        opens = not new.readers and not allow_public
        is_same = held and held[1:] == new[1:]
        if held and held.source != new.source and not allow_takeover:
            if is_same:
                return "UNCHANGED"
            return "RESTRICTED" if opens and held.readers and held.text == new.text else "OTHER_SOURCE"
        if opens and last and last.readers:
            return "RESTRICTED"
        if opens and not held and (new.source or sync) and self.is_restricted(new.source):
            return "RESTRICTED"
        self.current[id_] = self.last[id_] = new
        if is_same:
            at = max(at for at, (other, _) in enumerate(self.history) if other == id_)
            self.history[at] = id_, new.source
            return "UNCHANGED"
        self.history.append((id_, new.source))
        return "UPDATED" if held else "ADDED"


@pytest.mark.parametrize("seed", range(2))
async def test_random_ingests_and_syncs_follow_the_rule(replica, seed):
    chance, model, seen = random.Random(seed), Model(), set()
    await replica.CreateCorpus(name="mixed")
    for step in range(120):
        source, takes_over = chance.choice(SOURCES), chance.random() < 0.2
        if model.current and chance.random() < 0.2:
            ids = chance.sample(sorted(model.current), min(2, len(model.current)))
            owners = {id_: model.current[id_].source for id_ in ids}
            gone = {id_ for id_, owner in owners.items() if owner == source or (takes_over and owner)}
            response = await replica.DeleteDocuments(
                corpus="mixed", document_ids=ids, sources=[{"folder": source}], allow_takeover=takes_over
            )
            assert set(response.kept) == set(ids) - gone
            model.current = {id_: each for id_, each in model.current.items() if id_ not in gone}
            continue
        id_ = f"d{chance.randrange(step // 20, step // 20 + 4)}"
        new = Stored(
            source, chance.choice(["Rain.", "Snow."]), chance.choice([(), (), ("hr",), ("hr", "it")])
        )
        flags = {
            "allow_takeover": takes_over,
            "allow_public": chance.random() < 0.2,
            "sync": chance.random() < 0.5,
        }
        # Each time from another file, so that the rule for one file under two ids plays no part.
        fields = {"text": new.text, "readers": new.readers, **origin(source, step)}
        [outcome] = outcomes(await replica.ingest({id_: fields}, corpus="mixed", **flags))
        assert outcome == model.ingest(id_, new, **flags), step
        seen.add(outcome)
    listed = (await replica.ListDocuments(corpus="mixed")).documents
    assert {each.id: tuple(each.readers) for each in listed} == {
        k: v.readers for k, v in model.current.items()
    }
    assert seen == {"ADDED", "UPDATED", "UNCHANGED", "RESTRICTED", "OTHER_SOURCE"}
    assert await replica.problems() == []


async def test_a_sync_s_deletion_that_is_sent_again_gives_the_same_answer(replica):
    await replica.ingest({"ours": {"text": "Rain.", **origin("smith", "ours")}})
    request = {"document_ids": ["cap", "ours"], "sources": [{"folder": "smith"}], "request_id": "r"}
    assert [(await replica.DeleteDocuments(corpus="firm", **request)).kept for _ in range(2)] == [["cap"]] * 2


async def test_a_document_that_a_recovery_narrowed_is_compared_with_the_readers_that_it_has_now(
    site, replica
):
    wide = {"text": "Petrel.", "readers": ["board", "staff"]}
    await replica.ingest({"open": "Skua.", "wide": wide})
    ledger = replica.service.parts[Ledger]
    for corpus, key in site.sql("SELECT corpus, document_key FROM versions ORDER BY version DESC LIMIT 2"):
        narrowed = Event(document_restricted={"document_key": key, "content": {"readers": ["board"]}})
        await ledger.append(corpus, Author(), narrowed)
    assert outcomes(await replica.ingest({"open": "Skua.", "wide": wide})) == ["RESTRICTED", "UPDATED"]


async def test_an_unchanged_document_s_text_is_not_keyed(replica, monkeypatch):
    await replica.ingest({"note": "Rain."})
    monkeypatch.delattr("leafscar.corpus.erased_texts.text_key")
    assert outcomes(await replica.ingest({"note": "Rain."})) == ["UNCHANGED"]
