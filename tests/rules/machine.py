"""Drives the real service and the model together, and holds each against the other."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from itertools import product
from pathlib import Path
from random import Random
from typing import NamedTuple

from leafscar import errors
from leafscar.ledger.archive import reading
from leafscar.ledger.checkpoints import Checkpointer
from leafscar.ledger.postgres import Database
from leafscar.operations.purge import Purger
from leafscar.v1 import common_pb2 as common
from leafscar.v1 import service_facts_pb2 as facts
from tests.rules.model import CORPORA, CORPUS_OF, OLD, Hold, Model, Run, Version
from tests.rules.reads import FILES, IN_EVERY_TEXT, MARK, READS, marks_in, marks_of, read
from tests.support.completions import answer, calls, grep, prune, search
from tests.support.site import Script, Site

# Each with their groups, and the roles that they begin with, on `*` or on one corpus. The app always acts for a user.
PEOPLE = {
    "outsider": ((), ["search firm"]),
    "lawyer": (("legal",), ["search *", "review *"]),
    "app": (("board",), ["search *", "delegate *"]),
    "auditor": ((), ["audit firm", "search *"]),
    "insider": (("legal",), ["audit *", "search *"]),
    "overseer": ((), ["oversight firm", "audit vault"]),
    "officer": (("board",), ["records firm"]),
    "reviewer": ((), ["review vault"]),
    "loader": ((), ["ingest *"]),
    "chief": ((), ["oversight *"]),
}
SEARCHES, REQUESTS_IN_A_READ = ("Search", "RunSearch"), 2
REASON = {"reason": "A request."}

# What a step's arguments are drawn from. A pick counts back from the newest thing.
picks, either = (0, 0, 0, 1, 1, *range(2, 12)), (False, True)
searchers = list(PEOPLE)[:5]
roles = "search", "audit", "oversight", "review", "records", "ingest", "delegate"
documents, folders = tuple(CORPUS_OF), ("north", "south")
scopes = ("firm",), ("firm",), ("vault",), ("firm", "vault"), ("vault", "firm")
readers = [frozenset(each) for each in ((), ("legal",), ("board",), ("board", "legal"))]
readers += [frozenset({"user:Ines", "user:key:auditor"})]
walls = [
    frozenset(each)
    for each in ((), (), (), ("Board",), ("user:ines",), ("user:key:insider", "user:key:lawyer"))
]
topics, matters, names = ("ships", "land"), ("A", "B"), ("none", "Ann", "annual")
holds = list(
    product(
        ("document", "metadata", "label", "run", "conversation", "document") * 2 + ("corpus",), picks, either
    )
)
erasures = list(product(("document", "found", "old", "run", "due"), picks, either, either))


def quoting(run):
    """It looks for the query's topic, prunes the first thing that it finds, and quotes all that it has seen."""
    _, mark, topic, *_ = run.query.split()
    written = " ".join([mark.replace("mark", "mark0"), *(chunk.passage.text for chunk in run.seen.values())])
    match len(run.turns):
        case 1:
            return calls(search(IN_EVERY_TEXT) if topic == "all" else grep(topic))
        case 2 if run.seen:
            return calls(prune(min(run.seen, key=lambda id_: int(id_.partition("_")[0]))), thought=written)
    return answer(*(chunk.id for chunk in run.live), thought=written)


def _on_topic(versions, topic):
    return sorted(
        (each for each in versions if topic in ("all", *each.text.split())), key=lambda each: each.number
    )


async def _all_of(responses):
    return [each async for each in responses]


def pick(things, number):
    things = list(things)
    return things[-1 - number % len(things)]


class Rule(NamedTuple):
    method: Callable
    weight: int
    when: Callable
    arguments: dict


RULES = []


def step(weight, when=lambda _: True, **arguments):
    def declare(method):
        RULES.append(Rule(method, weight, when, arguments))
        return method

    return declare


class Firm:
    def __init__(self, servers, long_ago, seed):
        self.servers, self.random = servers, Random(seed)
        self.model, self.backups, self.previews, self.numbers = Model(), [], [], set()
        self.sites, self.running, self.past = ExitStack(), AsyncExitStack(), ExitStack()
        self.folder = Path(self.sites.enter_context(tempfile.TemporaryDirectory()))
        self.past.enter_context(long_ago())
        self.is_past, self.refusal, self.tokens = True, None, defaultdict(set)

    async def live(self, length, taken):
        """After each step someone reads through some RPC, and after the last, everyone through all."""
        choice = self.random.choice
        emphases = {rule.method: choice((0.2, 1, 1, 3)) for rule in RULES}
        try:
            await self._begin()
            for _ in range(length):
                rules = [rule for rule in RULES if rule.when(self)]
                [rule] = self.random.choices(rules, [rule.weight * emphases[rule.method] for rule in rules])
                arguments = {name: choice(options) for name, options in rule.arguments.items()}
                taken.append((rule.method.__name__, arguments))
                await rule.method(self, **arguments)
                await self._read(choice(list(PEOPLE)), choice(list(READS)))
            await self._end()
        finally:
            await self.running.aclose()
            self.past.close()
            self.sites.close()

    async def _begin(self):
        await self._serve(self.sites.enter_context(Site(*self.servers, self.folder)))
        self.corpora = [(await self.admin.CreateCorpus(name=name)).corpus.resource_name for name in CORPORA]
        for name, (_, held) in PEOPLE.items():
            await self._make_key(name, 0)
            for role in held:
                await self._grant(name, *role.split())
        for document in documents[:4]:
            topic, name, matter, groups = map(self.random.choice, (topics, names, matters, readers))
            await self._ingest(document, self._text(topic, name), matter, groups)
        await self._search("lawyer", CORPORA, "all", "none", "A")

    async def _end(self):
        for name, method in product(PEOPLE, READS):
            await self._read(name, method)
        await self._check_kept()
        await self._check_served()
        for corpus, id_ in self.model.db.backtests:
            await self.admin.GetBacktest(corpus=corpus, backtest=id_, check=True)
        assert await self.admin.problems() == []

    # Documents.

    @step(
        12,
        document=documents,
        topic=topics,
        name=names,
        matter=matters,
        groups=readers,
        opens=either,
        denied=walls,
    )
    async def ingest(self, document, topic, name, matter, groups, opens, denied):
        await self._ingest(document, self._text(topic, name), matter, groups, denied, allow_public=opens)

    @step(5, lambda self: self._current(), which=picks, denied=walls, names_denied=either)
    async def move_the_wall(self, which, denied, names_denied):
        held = pick(self._current(), which)
        same = held.document, held.text, held.matter, held.readers
        await self._ingest(*same, denied, folder=held.source, names_denied=names_denied)

    @step(3, lambda self: self._current(), which=picks)
    async def save_again(self, which):
        """Other bytes give the same text."""
        held = pick(self._current(), which)
        same = held.document, held.text, held.matter, held.readers, held.denied
        await self._ingest(*same, folder=held.source, saved=self.model.serial())

    @step(5, document=documents, which=picks, groups=readers)
    async def ingest_a_text_again(self, document, which, groups):
        """Under any id, and also one that has been erased."""
        earlier = pick(self.model.db.versions.values(), which)
        await self._ingest(document, earlier.text, earlier.matter, groups)

    @step(4, corpus=CORPORA, folder=folders, takes=either)
    async def sync(self, corpus, folder, takes):
        """A file with None for its readers is as the corpus has it. All else is asked to go."""
        ours = [each for each in documents if CORPUS_OF[each] == corpus]
        files = {
            each: self.random.choice((None, None, *readers))
            for each in self.random.sample(ours, len(ours) - 1)
        }
        for document, groups in files.items():
            held = self.model.current(document) if groups is None else None
            file = (
                (held.text, held.matter, held.readers, held.denied)
                if held
                else (self._text("land", "none"), "A", groups)
            )
            await self._ingest(document, *file, folder=folder, allow_takeover=takes)
        others = [each for each in self._current() if each.corpus == corpus and each.document not in files]
        if others:
            ids = [each.document for each in others]
            done = await self.admin.DeleteDocuments(
                corpus=corpus, document_ids=ids, sources=[{"folder": folder}]
            )
            assert set(done.kept) == {each.document for each in others if each.source != folder}
        for each in others:
            if each.source == folder:
                self.model.delete(each.document)

    @step(6, lambda self: self._current(), which=picks, groups=readers[1:])
    async def narrow(self, which, groups):
        current = pick(self._current(), which)
        await self._ingest(
            current.document, current.text, current.matter, groups, current.denied, folder=current.source
        )

    @step(4, lambda self: self._current(), which=picks)
    async def delete(self, which):
        document = pick(self._current(), which).document
        await self.admin.DeleteDocuments(corpus=CORPUS_OF[document], document_ids=[document])
        self.model.delete(document)

    # Runs.

    @step(
        12,
        who=searchers,
        corpora=scopes,
        topic=(*topics, "all", "all"),
        name=names,
        matter=matters,
        rollouts=(0, 0, 2),
    )
    async def search(self, who, corpora, topic, name, matter, rollouts):
        await self._search(who, corpora, topic, name, matter, rollouts=rollouts)

    @step(4, who=searchers, corpora=scopes, matter=matters, which=picks)
    async def search_as_of(self, who, corpora, matter, which):
        await self._search(who, corpora, "all", "none", matter, as_of=pick(self.model.db.moments, which))

    @step(
        12,
        lambda self: self._turns(),
        which=picks,
        who=(None,) * 20 + tuple(searchers),
        corpora=scopes,
        topic=(*topics, "all", "nothing"),
        name=names,
        matter=matters,
        rollouts=(0, 0, 0, 2),
    )
    async def follow_up(self, which, who, corpora, topic, name, matter, rollouts):
        followed = pick(self._turns(), which)
        await self._search(
            who or followed.owner[0], corpora, topic, name, matter, rollouts=rollouts, follows=followed
        )

    @step(7, lambda self: self.model.db.runs, which=picks)
    async def answer(self, which):
        """It quotes what its run returned, and cites the last thing that an earlier run did."""
        db, run = self.model.db, pick(self.model.db.runs.values(), which)
        person, caller = self._person(run.owner[0])
        mark = run.marks.get("answers") or f"mark{self.model.serial()}x"
        text = " ".join([mark, *(db.versions[serial].text for serial in run.returned)])
        before = [db.versions[each] for serial in sorted(run.earlier) for each in db.runs[serial].returned]
        cited = [] if run.fuses else before[-1:]
        citations = [{"chunk_id": f"{each.number}_0", "quote": each.text} for each in cited]
        done = await self._succeeds(
            caller.RecordAnswer(run=run.name, text=text, citations=citations, prompt=mark)
        )
        assert bool(done) == (self.model.is_delivered(person, run) and not run.erased), (run, self.refusal)
        if done:
            assert [each.verdict for each in done.answer.citations] == [common.VERDICT_QUOTE_FOUND] * len(
                cited
            )
            run.marks["answers"], run.said, run.cited = mark, text, " ".join(each.text for each in cited)

    @step(4, lambda self: self.model.db.runs, which=picks, rating=(common.RATING_UP, common.RATING_DOWN))
    async def rate(self, which, rating):
        run = pick(self.model.db.runs.values(), which)
        person, caller = self._person(run.owner[0])
        mark = run.marks.get("comment") or f"mark{self.model.serial()}x"
        done = await self._succeeds(caller.RecordFeedback(run=run.name, rating=rating, comment=mark))
        assert bool(done) == (self.model.is_delivered(person, run) and not run.erased), (run, self.refusal)
        if done:
            run.marks["comment"] = mark

    @step(4, lambda self: self._answered(), which=picks, who=("lawyer", "lawyer", "reviewer", "overseer"))
    async def review_an_answer(self, which, who):
        run, (person, caller) = pick(self._answered(), which), self._person(who)
        mark = run.marks.get("review") or f"mark{self.model.serial()}x"
        done = await self._succeeds(
            caller.ReviewAnswer(run=run.name, assessment=common.ASSESSMENT_WRONG, comment=mark)
        )
        may = "review" in person.on(run.corpora) and self.model.may_read_run(person, run)
        assert bool(done) == (may and not run.erased), (run, self.refusal)
        if done:
            run.marks["review"] = mark

    @step(
        5,
        lambda self: any(run.forkable for run in self.model.db.runs.values()),
        which=picks,
        who=(None, None, None, *searchers),
    )
    async def fork(self, which, who):
        parent = pick([run for run in self.model.db.runs.values() if run.forkable], which)
        person, caller = self._person(who or parent.owner[0])
        pruned = self.model.db.versions[parent.seen[0]]
        updates = await self._succeeds(caller.ForkRun(run=parent.name, restore=[f"{pruned.number}_0"]))
        assert bool(updates) == (
            self.model.is_open_to_search(person, parent)
            and (parent.owner == person.key or "audit" in person.on(parent.corpora))
            and not parent.erased
        )
        if updates:
            marks = {kind: parent.marks[kind] for kind in ("query", "reasoning")}
            name, serial = updates[-1].run.name, self.model.serial()
            self.model.db.runs[serial] = Run(
                *(serial, name, person.key, parent.query, parent.matter, self.is_past),
                *(parent.seen, parent.seen, marks, parent.corpora, parent.serial),
                first=parent.first,
                earlier=parent.earlier,
                shown_before=parent.shown_before,
            )

    @step(
        4,
        lambda self: self._turns(),
        which=picks,
        who=("overseer", "chief", "chief", "insider"),
        corpus=CORPORA,
    )
    async def backtest(self, which, who, corpus):
        """A test finds what its user may read today, of the documents as they stood. It ages with its original."""
        (person, caller), model = self._person(who), self.model
        asked = {pick(self._turns(), which + n).name for n in range(3)}
        runs = [run for run in self._turns() if run.name in asked and corpus in run.corpora]
        done = await self._succeeds(caller.backtest(corpus, selector={"runs": asked}))
        assert bool(done) == bool(runs and "oversight" in person.on([corpus])), self.refusal
        if not done:
            return
        model.db.backtests.append((corpus, done.id))
        listed = (await self.admin.ListRuns(selector={"backtest": done.id})).runs
        tests = {each.parent: each.name for each in listed if each.parent in asked}
        assert set(tests) == {run.name for run in runs if model.is_repeatable(person, run)}
        assert {name for each in done.skipped for name in each.runs} == {run.name for run in runs} - set(
            tests
        )
        for run in (each for each in runs if each.name in tests):
            seen = _on_topic(model.findable(*run.scope), run.query.split()[2])
            results = (await self.admin.DescribeRun(run=tests[run.name])).run.results
            assert {each.chunk_id for each in results} == {f"{each.number}_0" for each in seen[1:]}
            serial, serials = model.serial(), [each.serial for each in seen]
            model.db.runs[serial] = replace(
                run,
                serial=serial,
                name=tests[run.name],
                owner=(who, None),
                matter="",
                seen=serials,
                returned=serials[1:],
                parent=run.serial,
                said="",
                cited="",
                marks={kind: run.marks[kind] for kind in ("query", "reasoning")},
                forkable=False,
                is_test=True,
            )

    # Holds, retention and erasure.

    @step(7, hold=holds, corpus=CORPORA)
    async def hold(self, hold, corpus):
        (kind, which, with_runs), db = hold, self.model.db
        live = [each for each in db.versions.values() if not each.erased and each.corpus == corpus]
        runs = [run for run in db.runs.values() if corpus in run.corpora]
        turns = [run for run in self._turns() if corpus in db.runs[run.conversation].corpora]
        if kind == "document" and live:
            held = Hold(corpus, kind, pick(live, which).document, with_runs)
            request = {"document_id": held.value, "with_runs": with_runs}
        elif kind == "metadata" and live:
            held = Hold(corpus, kind, pick("aB", which), with_runs)
            equals = {
                "field": "matter",
                "operator": "OPERATOR_EQUALS",
                "values": [{"string_value": held.value}],
            }
            request = {"documents": {"filters": [equals]}, "with_runs": with_runs}
        elif kind == "run" and runs:
            held = Hold(corpus, kind, pick(runs, which).name)
            request = {"held_run": held.value}
        elif kind == "conversation" and turns:
            held = Hold(corpus, kind, pick(turns, which).conversation)
            request = {"runs": {"conversation": pick(turns, which).name}}
        elif kind == "corpus":
            held, request = Hold(corpus, kind), {}
        else:
            held = Hold(corpus, "label", pick("Ab", which))
            request = {"runs": {"labels": {"Matter": held.value}}}
        self.model.holds[(await self.admin.PlaceHold(corpus=corpus, **REASON, **request)).hold_id] = held

    @step(8, lambda self: self.model.holds, which=picks)
    async def release(self, which):
        held = self.model.holds.pop(hold := pick(self.model.holds, which))
        await self.admin.ReleaseHold(corpus=held.corpus, **REASON, hold_id=hold)

    @step(3, corpus=CORPORA, days=(30, 0, 0, 365))
    async def set_retention(self, corpus, days):
        await self._set_retention(corpus, days)

    @step(3, lambda self: self.is_past)
    async def let_100_days_pass(self):
        self.past.close()
        self.is_past = False

    @step(6, erasure=erasures)
    async def erase(self, erasure):
        await self._erase(*await self._order(*erasure))

    @step(1, which=picks, include_current=either)
    async def dispose(self, which, include_current):
        method, request, plan = await self._order("due", which, include_current, False)
        await self._erase(method, request, plan, await self._preview(method, request, plan), must_stand=True)

    @step(5, erasure=erasures)
    async def preview(self, erasure):
        order = await self._order(*erasure)
        self.previews.append((*order, await self._preview(*order)))

    @step(5, lambda self: self.previews)
    async def confirm(self):
        await self._erase(*self.previews.pop())

    # The archive. The model has no such thing, for nobody has to know where a run is.

    @step(6)
    async def archive(self):
        assert not (await self.admin.archive()).broken
        assert not self.site.sql("SELECT FROM events WHERE starts_with(stream, 'runs/')")
        await self._check_kept()

    @step(1)
    async def purge(self):
        await replace(self.admin.service.parts[Purger], seconds=0).when_due()
        await self._check_kept()

    # Access and backups.

    @step(4, name=list(PEOPLE), role=roles, corpus=("*", *CORPORA))
    async def grant(self, name, role, corpus):
        if self.model.db.keys[name][1] not in self.model.revoked_keys:
            await self._grant(name, role, corpus)

    @step(1, lambda self: self.model.db.grants, which=picks)
    async def revoke(self, which):
        name, generation, corpus, role = grant = pick(sorted(self.model.db.grants), which)
        if (generation, False) == (
            self.model.db.keys[name][0],
            self.model.db.keys[name][1] in self.model.revoked_keys,
        ):
            await self.admin.RevokeRole(
                corpus=corpus, grant={"principal": f"key:{name}", "role": f"ROLE_{role.upper()}"}
            )
            self.model.db.grants.remove(grant)
            self.model.revoked_grants.add(grant)

    @step(1, name=list(PEOPLE))
    async def replace_key(self, name):
        generation, token = self.model.db.keys[name]
        if token not in self.model.revoked_keys:
            await self.admin.RevokeApiKey(id=token.split("_")[1])
            self.model.revoked_keys |= self.tokens[name]
        self.model.revoked_grants |= {grant for grant in self.model.db.grants if grant[0] == name}
        self.model.db.grants -= self.model.revoked_grants
        await self._make_key(name, generation + 1)

    @step(3)
    async def back_up(self):
        await self._back_up()

    @step(4, lambda self: self.backups, which=picks)
    async def restore(self, which):
        """As on the local stack, the present database is backed up first."""
        site, backup = pick(self.backups, which)
        await self.running.aclose()
        self.backups.append((self.site, self.model.back_up()))
        await self._serve(self._copy_of(site))
        if self.admin.service.parts[Checkpointer].halted:
            await self.admin.Recover(**REASON)
        else:
            await self.admin.Rebuild()
        self.model.restore(backup)
        await self._check_kept()

    async def _serve(self, site):
        self.site = site
        served = site.serve(script=Script(*[quoting] * 3), opensearch_shards=self.random.choice((1, 1, 2)))
        self.admin = await self.running.enter_async_context(served)

    def _copy_of(self, site):
        return self.sites.enter_context(Site(*self.servers, self.folder, template=site.name))

    async def _back_up(self):
        await self.running.aclose()
        self.backups.append((self._copy_of(self.site), self.model.back_up()))
        await self._serve(self.site)

    def _current(self):
        return [each for each in self.model.db.versions.values() if not each.ended]

    def _turns(self):
        return [run for run in self.model.db.runs.values() if not run.parent]

    def _answered(self):
        return [run for run in self.model.db.runs.values() if "answers" in run.marks]

    def _text(self, topic, name):
        return f"{IN_EVERY_TEXT} mark{self.model.serial()}x {topic} {name} ."

    def _person(self, name):
        groups, caller = PEOPLE[name][0], self.admin.with_token(self.model.db.keys[name][1])
        person = self.model.person(name, groups, for_a_user=name == "app")
        return person, caller.acting_for("Ines", *groups) if name == "app" else caller

    async def _make_key(self, name, generation):
        made = await self.admin.CreateApiKey(name=name, groups=() if name == "app" else PEOPLE[name][0])
        self.model.db.keys[name] = generation, made.token
        self.tokens[name].add(made.token)

    async def _grant(self, name, role, corpus):
        groups = [*PEOPLE["app"][0], "user:*"] if role == "delegate" else ()
        grant = {"principal": f"key:{name}", "role": f"ROLE_{role.upper()}", "groups": groups}
        await self.admin.GrantRole(corpus=corpus, grant=grant)
        self.model.db.grants.add(granted := (name, self.model.db.keys[name][0], corpus, role))
        self.model.revoked_grants.discard(granted)

    async def _set_retention(self, corpus, days):
        await self.admin.SetRetention(corpus=corpus, **REASON, days=days)
        self.model.retention[corpus] = days

    async def _succeeds(self, call):
        try:
            return await call
        except (errors.PermissionDenied, errors.Unauthenticated, errors.NotFound, errors.Erased) as refusal:
            self.refusal = refusal
            return False

    async def _ingest(
        self, document, text, matter, groups, denied=frozenset(), *, folder="", saved=0, **asked
    ):
        model, [mark], serial = self.model, MARK.findall(text), self.model.serial()
        source = {
            "sha256": sha256(f"{text}{saved}".encode()).hexdigest(),
            "url": f"https://example.com/{mark}",
        }
        new = Version(
            *(serial, document, text, mark, matter, frozenset(groups or ()), self.is_past, folder),
            *(denied, denied, {serial: source["sha256"]}),
        )
        allowed = {name: asked.get(name, False) for name in ("allow_public", "allow_takeover")}
        origin = {"names_denied": asked.get("names_denied", False)}
        fields = {
            "text": text,
            "title": mark,
            "metadata": {"matter": matter, "about": mark},
            "readers": groups,
            "denied": denied,
            "source": source,
            "origin": origin | ({"folder": folder, "file": f"{folder}/{document}"} if folder else {}),
        }
        [outcome] = (await self.admin.ingest({document: fields}, new.corpus, **allowed)).outcomes
        became = facts.Ingested.Name(outcome.ingested).removeprefix("INGESTED_")
        assert became in model.outcomes(new, **allowed, **origin), outcome
        if model.is_current(new):
            held = model.current(document)
            held.files |= new.files if became == "UPDATED" else {}
            held.source = folder if allowed["allow_takeover"] else held.source
        elif became in ("ADDED", "UPDATED"):
            new.number = (
                await self.admin.GetDocument(corpus=new.corpus, document_id=document)
            ).document.version
            assert new.number not in self.numbers, "a version's number was given twice"
            self.numbers.add(new.number)
            model.add(new)
            model.db.moments[model.serial()] = datetime.now(UTC) - timedelta(OLD if self.is_past else 0)

    async def _search(self, who, corpora, topic, name, matter, *, as_of=None, rollouts=0, follows=None):
        (person, caller), model = self._person(who), self.model
        query = self._text(topic, name)
        request = {"query": query, "policy": "script", "labels": {"matter": matter}, "rollouts": rollouts}
        request |= {"corpus": corpora[0], "other_corpora": corpora[1:], "follows": follows and follows.name}
        request |= {"as_of": model.db.moments[as_of] if as_of else None}
        updates = await self._succeeds(_all_of(caller.stream(self.random.choice(SEARCHES), **request)))
        may = "search" in person.on(corpora) and (not follows or model.may_follow(person, follows))
        assert bool(updates) == may, self.refusal
        if not updates:
            return
        found, left_out = model.in_scope(person, corpora, as_of)
        seen = _on_topic(found, topic)
        run, [mark], serial = updates[-1].run, MARK.findall(query), model.serial()
        assert (
            {(each.corpus, each.chunk_id, each.source.sha256) for each in run.results},
            run.deleted_left_out,
        ) == (
            {(each.corpus, f"{each.number}_0", each.file_at(as_of or serial)) for each in seen[1:]},
            left_out,
        )
        serials, marks = (
            [each.serial for each in seen],
            {"query": mark, "reasoning": mark.replace("mark", "mark0")},
        )
        new = Run(
            *(
                serial,
                run.name,
                person.key,
                query,
                matter,
                self.is_past,
                serials,
                serials[1:],
                marks,
                frozenset(corpora),
            ),
            forkable=bool(seen) and not rollouts,
            fuses=bool(rollouts),
            scope=(person.groups, corpora, as_of or serial, not as_of or "audit" in person.on(corpora)),
        )
        model.add_run(new, follows)
        assert marks_of(*updates) <= model.visible(person)

    async def _order(self, kind, which, more, override):
        """An erasure's RPC and request, and a function that gives the steps which the model would let go."""
        model, request = self.model, {"override_retention": "It is lawful." if override else ""}
        document = pick(model.db.versions.values(), which).document
        corpus = CORPUS_OF[document]

        def whole_document():
            return [model.step(versions=model.versions_of(document)[-1:], whole_runs=more)]

        def old_versions():
            return [model.step(versions=[each]) for each in model.versions_of(document)[:-1]]

        def one_run(serial):
            return [model.step(runs=[run], whole_runs=True) for run in [model.db.runs.get(serial)] if run]

        def all_of(steps, *given):
            return lambda: model.plan(steps(*given), override=override, all_or_nothing=True)

        named = request | {"corpus": corpus, "document_id": document}
        if kind == "document":
            return "EraseDocument", named | {"whole_runs": more}, all_of(whole_document)
        if kind == "old" and len(model.versions_of(document)) > 1:
            return "EraseDocument", named | {"old_versions": True}, all_of(old_versions)
        if kind == "run" and model.db.runs:
            run = pick(model.db.runs.values(), which)
            request |= {"run": run.name, "conversation": more}
            return "EraseRun", request, all_of(one_run, run.conversation if more else run.serial)
        if kind == "due":
            await self._set_retention(corpus, 30)
            request = {"corpus": corpus, "include_current": more}
            return "Dispose", request, lambda: model.plan(model.due(corpus, include_current=more))
        request |= {"corpus": corpus, "text": "ann"}
        return "EraseFound", request, lambda: model.plan(model.holding(corpus, "Ann"), override=override)

    async def _preview(self, method, request, plan):
        *_, last = [each async for each in self.admin.stream(method, **request, preview=True)]
        return last.fingerprint if method in ("Dispose", "EraseFound") else last.erasure.fingerprint, plan()

    async def _erase(self, method, request, plan, preview=None, *, must_stand=False):
        """A confirmation carries out just the plan that was previewed, or nothing."""
        going, (fingerprint, previewed) = plan(), preview or ("", None)
        try:
            await getattr(self.admin, method)(**request, **REASON, previewed=fingerprint)
        except errors.ErasureBlocked:
            assert not going
        except (errors.FailedPrecondition, errors.NotFound, errors.InvalidArgument):
            assert preview and not must_stand
        else:
            assert preview is None or set(going) == set(previewed), "the plan had changed since its preview"
            self.model.carry_out(going, disposal=method == "Dispose")
        await self._check_kept()

    async def _read(self, name, method):
        """What the model says is hidden appears nowhere."""
        (person, caller), model = self._person(name), self.model
        visible, requests = model.visible(person), READS[method](model.db)
        if method == "ListStream":
            requests += ({"stream": corpus, "page_size": 1000} for corpus in self.corpora)
        for request in self.random.sample(requests, min(len(requests), REQUESTS_IN_A_READ)):
            marks = await read(caller, method, request, self.site.keys.verifier_keys)
            assert marks <= visible, f"{method} gave {name} what is hidden"
            if method in FILES and not request["everything_read"]:
                asked = [request["run"]] if method == "ExportRun" else request["selector"]["runs"]
                runs = [run for run in model.db.runs.values() if run.name in asked]
                assert marks <= model.exported(runs), f"{method} gave more than was returned"
            elif method == "ListEvents":
                [run] = (each for each in model.db.runs.values() if each.name == request["run"])
                is_open = "audit" in person.on(run.corpora) and model.may_read_run(person, run)
                is_whole = is_open and run.forkable and not run.erased
                assert run.marks["reasoning"] in marks or not is_whole, (
                    f"{name} was denied what they may read"
                )

    async def _check_kept(self):
        """What the model says is kept is still there, and nothing else is."""
        stored = self.site.sql("SELECT body FROM contents UNION ALL SELECT body FROM passages")
        async with self.admin.service.parts[Database].session() as connection:
            for segment in await reading.segments(connection):
                stored += ((row.body,) for row in await reading.of_segment(connection, segment) if row.body)
        assert marks_in(*(body.decode() for (body,) in stored)) == self.model.kept()
        erased = {number for (number,) in self.site.sql("SELECT version FROM versions WHERE erased")}
        assert erased == {each.number for each in self.model.db.versions.values() if each.erased}

    async def _check_served(self):
        """An admin is given all that is kept, in files that verify."""
        db, keys = self.model.db, self.site.keys.verifier_keys
        for version, request in zip(db.versions.values(), READS["GetDocument"](db), strict=True):
            kept = set() if version.erased else {version.mark}
            assert await read(self.admin, "GetDocument", request, keys) == kept, version
        for run in db.runs.values():
            marks = await read(self.admin, "ExportRun", {"run": run.name, "everything_read": True}, keys)
            written = {*run.marks.values()}
            kept = {"": written, "redacted": {run.marks["query"]}, "whole": set()}[run.erased]
            assert kept <= marks and (run.parent or kept == marks & written), run
        for run in self._turns():
            turns = (await self.admin.DescribeConversation(run=run.name)).runs
            assert {each.name for each in turns} == {each.name for each in self.model.turns_of(run)}, run
