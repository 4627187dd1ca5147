"""The rule for reading and the plan for destroying, in plain Python. It shares no code with the service.

Each piece of text has a mark of its own, so that it is known wherever it turns up.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

NOBODY = frozenset({"nobody"})
CORPUS_OF = {"deed": "firm", "lease": "firm", "memo": "firm", "will": "vault", "bond": "vault"}
CORPORA = "firm", "vault"
OLD = 100
"""The age in days of what is `old`."""


@dataclass
class Version:
    serial: int
    document: str
    text: str
    mark: str
    matter: str
    readers: frozenset
    old: bool
    source: str
    """A folder, or empty for the API."""
    denied: frozenset
    walls: frozenset
    """Those whom it came with, and those who are denied its document now."""
    files: dict
    """The SHA-256 of each file that gave its text, by the serial of that ingest."""
    number: int = 0
    """The service's."""
    ended: int | None = None
    deleted: bool = False
    erased: bool = False

    @property
    def corpus(self):
        return CORPUS_OF[self.document]

    def file_at(self, serial=float("inf")):
        return [sha256 for since, sha256 in self.files.items() if since < serial][-1]


@dataclass
class Run:
    serial: int
    name: str
    owner: tuple
    query: str
    matter: str
    old: bool
    seen: list
    returned: list
    """Both hold the serials of versions."""
    marks: dict
    """Of its `query`, and of what it wrote: its `reasoning`, and any `answers`, `comment` and `review`."""
    corpora: frozenset
    """Those that govern it."""
    parent: int | None = None
    forkable: bool = False
    erased: str = ""
    """`redacted`, which leaves the query, or `whole`."""
    fuses: bool = False
    first: int | None = None
    """The serial of its conversation's first run, unless it is that run."""
    thread: tuple = ()
    """The runs that lead to it."""
    earlier: frozenset = frozenset()
    """All the runs that it follows."""
    shown_before: frozenset = frozenset()
    recalled: str = ""
    said: str = ""
    """Its latest answer."""
    cited: str = ""
    """What any of its answers quotes."""
    scope: tuple = ()
    """What it searched: with which groups, in which corpora, at which serial, and whether with what is deleted."""
    is_test: bool = False

    @property
    def quotable(self):
        return {*self.seen, *self.shown_before}

    @property
    def conversation(self):
        return self.first or self.serial


class Hold(NamedTuple):
    corpus: str
    kind: str
    """corpus, document, metadata, run, conversation or label."""
    value: object = None
    with_runs: bool = False


class Person(NamedTuple):
    key: tuple
    roles: dict
    """By corpus."""
    groups: frozenset
    """With `user:NAME`."""

    def on(self, corpora):
        """The roles that it has on all of these."""
        return frozenset.intersection(*(self.roles[corpus] for corpus in corpora))

    def may(self, roles, corpora):
        return all(self.roles[corpus] & roles for corpus in corpora)


class Step(NamedTuple):
    """One subject of an erasure, with all that goes with it."""

    versions: frozenset = frozenset()
    runs: frozenset = frozenset()
    whole_runs: bool = False
    whole_document: str = ""


class Erasure(NamedTuple):
    steps: tuple
    texts: frozenset
    """The pairs of document and text that it bars, in that document's corpus."""
    disposal: bool


@dataclass
class Database:
    """What a backup holds."""

    versions: dict = field(default_factory=dict)
    runs: dict = field(default_factory=dict)
    readers: dict = field(default_factory=dict)
    """By document, as they are now."""
    outdated: set = field(default_factory=set)
    """The documents whose later metadata a restore has lost."""
    lost_restricted: set = field(default_factory=set)
    """The documents that had readers when a restore lost them."""
    lost_walled: set = field(default_factory=set)
    grants: set = field(default_factory=set)
    keys: dict = field(default_factory=dict)
    """By name: the generation and the token."""
    moments: dict = field(default_factory=dict)
    """Times that can be searched as of, by serial."""
    backtests: list = field(default_factory=list)
    erasures: int = 0
    """How many of all the erasures ever made it knows of."""


class Model:
    def __init__(self):
        self.db, self._serials = Database(), count(1)
        # No restore takes these back.
        self.holds, self.erasures, self.retention = {}, [], dict.fromkeys(CORPORA, 0)
        self.revoked_grants, self.revoked_keys = set(), set()
        self.latest, self.deleted, self.latest_denied = {}, {}, {}

    def serial(self):
        return next(self._serials)

    def versions_of(self, document):
        return [each for each in self.db.versions.values() if each.document == document]

    def current(self, document):
        return next((each for each in self.versions_of(document) if not each.ended), None)

    def person(self, name, groups, *, for_a_user=False):
        generation, token = self.db.keys[name]

        def roles_on(corpus):
            ours = ((name, generation, corpus), (name, generation, "*"))
            roles = {role for *key, role in self.db.grants if tuple(key) in ours}
            if "oversight" in roles:
                roles.add("audit")
            if for_a_user:
                roles = roles & {"search", "ingest"} if "delegate" in roles else set()
            return frozenset(() if token in self.revoked_keys else roles)

        names = frozenset({*groups, "user:Ines" if for_a_user else f"user:key:{name}"})
        return Person((name, generation), {corpus: roles_on(corpus) for corpus in CORPORA}, names)

    def turns_of(self, run):
        """The runs of its conversation. A fork or a test is none of them."""
        return [
            each
            for each in self.db.runs.values()
            if each.conversation == run.conversation and not each.parent
        ]

    # The rule for reading.

    def is_reader(self, groups, version):
        """Narrowing a document's readers reaches its old versions, and widening does not. A wall wins."""
        if not version.erased and {name.lower() for name in groups} & {
            name.lower() for name in version.walls
        }:
            return False
        both = version.readers, self.db.readers[version.document]
        return version.erased or all(not readers or readers & groups for readers in both)

    def may_read(self, person, version, corpora):
        """With the roles that the person has on all these corpora."""
        if version.deleted and "audit" not in person.on(corpora):
            return False
        return "oversight" in person.on(corpora) or self.is_reader(person.groups, version)

    def may_read_run(self, person, run):
        """What it wrote may quote anything that it was shown, or that its conversation was."""
        return all(self.may_read(person, self.db.versions[serial], run.corpora) for serial in run.quotable)

    def is_open_to_search(self, person, run):
        shown = (self.db.versions[serial] for serial in run.quotable)
        return "search" in person.on(run.corpora) and all(
            self.is_reader(person.groups, each) for each in shown
        )

    def is_delivered(self, person, run):
        """To whoever made it, while they may search all its corpora, and read all that it may quote."""
        return run.owner == person.key and self.is_open_to_search(person, run)

    def may_follow(self, person, run):
        turns = [each for each in self.turns_of(run) if not each.erased]
        return run in turns and all(self.is_delivered(person, each) for each in turns)

    def visible(self, person):
        """The marks of all the text that a person may be given, by any RPC."""
        live = [each for each in self.db.versions.values() if not each.erased]
        marks = {
            each.mark
            for each in live
            if person.roles[each.corpus] - {"delegate"} and self.may_read(person, each, [each.corpus])
        }
        for run in self.db.runs.values():
            is_own = self.is_delivered(person, run)
            is_audited = person.may({"audit", "review"}, run.corpora) and self.may_read_run(person, run)
            if is_own:
                marks |= {each.mark for each in live if each.serial in run.quotable}
            if run.erased != "whole" and (is_own or person.may({"audit", "records", "review"}, run.corpora)):
                marks.add(run.marks["query"])
            if not run.erased and (is_own or is_audited):
                marks |= {mark for kind, mark in run.marks.items() if is_audited or kind != "review"}
                marks |= self._said_in(map(self.db.runs.get, run.earlier))
        return marks

    def exported(self, runs):
        """The most that an export of these holds, unless it is asked for everything that was read."""
        earlier = [self.db.runs[serial] for run in runs for serial in run.earlier]
        marks = {self.db.versions[serial].mark for run in (*runs, *earlier) for serial in run.returned}
        marks |= {mark for run in runs for kind, mark in run.marks.items() if kind != "reasoning"}
        return marks | self._said_in(earlier)

    def _said_in(self, runs):
        return {mark for run in runs for kind, mark in run.marks.items() if kind in ("query", "answers")}

    def kept(self):
        """The marks of all the text that is on record."""
        marks, runs = (
            {each.mark for each in self.db.versions.values() if not each.erased},
            self.db.runs.values(),
        )
        marks |= {run.marks["query"] for run in runs if run.erased != "whole"}
        return marks | {mark for run in runs if not run.erased for mark in run.marks.values()}

    def in_scope(self, person, corpora, as_of=None):
        """What a search can find, and how many it leaves out as deleted. No role lets it past readers."""
        valid = self.findable(person.groups, corpora, as_of or self.serial(), True)
        found = [each for each in valid if not each.deleted or "audit" in person.on(corpora)]
        return found, len(valid) - len(found)

    def findable(self, groups, corpora, at, with_deleted):
        return [
            each
            for each in self.db.versions.values()
            if each.serial < at < (each.ended or at + 1)
            and each.corpus in corpora
            and not each.erased
            and self.is_reader(groups, each)
            and (with_deleted or not each.deleted)
        ]

    def is_repeatable(self, tester, run):
        """By an overseer of all its corpora, while its user may still read what it returned and recalled."""
        groups, *_, with_deleted = run.scope
        used = map(self.db.versions.get, {*run.returned, *run.shown_before})
        is_open = all(self.is_reader(groups, each) and (with_deleted or not each.deleted) for each in used)
        return "oversight" in tester.on(run.corpora) and not run.erased and is_open

    def add_run(self, run, followed):
        """A follow-up follows every run of its conversation, and recalls those that lead to it."""
        if followed:
            earlier = [each for each in self.turns_of(followed) if not each.erased]
            run.first, run.thread = followed.conversation, (*followed.thread, followed.serial)
            run.earlier = frozenset(each.serial for each in earlier)
            run.corpora = run.corpora.union(*(each.corpora for each in earlier))
            run.shown_before = frozenset().union(*(each.quotable for each in earlier))
            run.recalled = " ".join(
                f"{each.query} {each.said}" for each in map(self.db.runs.get, run.thread[-10:])
            )
        self.db.runs[run.serial] = run

    # Documents in and out.

    def is_barred(self, document, text):
        erasures = [each for each in self.erasures if not each.disposal]
        is_gone = all(each.erased for each in self.versions_of(document))
        if is_gone and any(step.whole_document == document for each in erasures for step in each.steps):
            return True
        current = self.current(document)
        is_erased = any(
            (CORPUS_OF[of], erased) == (CORPUS_OF[document], text)
            for each in erasures
            for of, erased in each.texts
        )
        return is_erased and not (current and current.text == text)

    def is_current(self, new):
        """Whether the corpus has this version already, from whatever file."""
        if not (held := self.current(new.document)):
            return False
        readers = held.readers == self.db.readers[new.document] == new.readers
        walls = held.denied == held.walls == new.denied
        return readers and walls and (held.text, held.matter) == (new.text, new.matter)

    def outcomes(self, new, *, allow_public, allow_takeover, names_denied):
        """What an ingest may make of a version. Nothing is replaced or opened unless the caller asks for that."""
        held = self.current(new.document)
        is_anothers = held and held.source != new.source and not allow_takeover
        if self.is_current(new):
            return {"UNCHANGED" if is_anothers or held.file_at() == new.file_at() else "UPDATED"}
        if self.is_barred(new.document, new.text):
            return {"ERASED"}
        if is_anothers:
            return {"OTHER_SOURCE", "RESTRICTED"}
        by_readers = self._by_readers(new, allow_public)
        if allow_public or (names_denied and (not held or held.source == new.source)):
            return by_readers
        past = [each for each in self.versions_of(new.document) if not each.erased]
        was_lost = new.document in self.db.lost_walled and not self.versions_of(new.document)
        if (past and not past[-1].walls <= new.denied) or (was_lost and not new.denied):
            return {"RESTRICTED"}
        kin = (
            each
            for each in self.db.versions.values()
            if each.corpus == new.corpus and (each.source == new.source or each.text == new.text)
        )
        may_be_meant = not held and new.source and any(each.walls for each in kin)
        return by_readers | {"RESTRICTED"} if may_be_meant else by_readers

    def _by_readers(self, new, allow_public):
        held, readers = self.current(new.document), self.db.readers.get(new.document)
        if new.readers or allow_public:
            return {"UPDATED" if held else "ADDED"}
        if readers and not all(each.erased for each in self.versions_of(new.document)):
            return {"RESTRICTED"}
        if new.document in self.db.lost_restricted and not self.versions_of(new.document):
            return {"RESTRICTED"}
        return {"UPDATED"} if held else self._public_newcomer(new.corpus, new.source)

    def _public_newcomer(self, corpus, folder):
        """It is refused in a folder that has no public document, and whose last one had readers."""
        ours = [
            each
            for each in self.db.versions.values()
            if folder and (each.corpus, each.source) == (corpus, folder)
        ]
        if not ours or any(not each.ended and not self.db.readers[each.document] for each in ours):
            return {"ADDED"}
        if ours[-1].erased:  # The model does not keep its readers.
            return {"ADDED", "RESTRICTED"}
        return {"RESTRICTED" if self.db.readers[ours[-1].document] else "ADDED"}

    def add(self, version):
        if current := self.current(version.document):
            current.ended = version.serial
        self.db.versions[version.serial], self.db.readers[version.document] = version, version.readers
        for each in self.versions_of(version.document):
            each.walls = each.denied | version.denied
        self.latest_denied[version.document] = version.denied
        self.db.outdated.discard(version.document)
        self.latest[version.document] = version.serial, version.readers

    def delete(self, document):
        self.deleted[document] = self.current(document).serial
        self._delete(document)

    def _delete(self, document):
        for each in self.versions_of(document):
            each.deleted, each.ended = True, each.ended or self.serial()

    # The plan for destroying.

    def step(self, *, versions=(), runs=(), whole_runs=False, alone=False):
        """A document's latest version takes the others along, and a version the runs that saw it. A run takes its
        forks, its tests, and the runs that follow it."""
        serials, whole_document = {each.serial for each in versions}, ""
        for each in versions:
            if not alone and each is self.versions_of(each.document)[-1]:
                serials, whole_document = (
                    {other.serial for other in self.versions_of(each.document)},
                    each.document,
                )
        reached = {run.serial for run in runs}
        for run in self.db.runs.values():  # Each of those comes after the run.
            if run.parent in reached or reached & run.earlier or serials.intersection(run.seen):
                reached.add(run.serial)
        return Step(frozenset(serials), frozenset(reached), whole_runs, whole_document)

    def holding(self, corpus, name):
        """The steps that erase whatever has this name as a whole word."""
        versions = [
            each for each in self.db.versions.values() if not each.erased and name in each.text.split()
        ]
        steps = [self.step(versions=[each]) for each in versions if each.corpus == corpus]
        for run in (each for each in self.db.runs.values() if corpus in each.corpora):
            has_it = (
                any(each.serial in run.seen for each in versions)
                or name in f"{run.recalled} {run.cited}".split()
            )
            if run.erased != "whole" and name in run.query.split():
                steps.append(self.step(runs=[run], whole_runs=True))
            elif not run.erased and has_it:
                steps.append(self.step(runs=[run]))
        return steps

    def due(self, corpus, *, include_current):
        runs = [
            run
            for run in self.db.runs.values()
            if corpus in run.corpora
            and run.erased != "whole"
            and not (run.is_test or self.is_young(run, run.corpora))
        ]
        versions = [
            each
            for each in self.db.versions.values()
            if each.corpus == corpus
            and not (each.erased or self.is_young(each, [corpus]))
            and (include_current or each.ended)
        ]
        return [self.step(runs=[run], whole_runs=True) for run in runs] + [
            self.step(versions=[v]) for v in versions
        ]

    def is_young(self, thing, corpora):
        """The longest of the retention periods counts."""
        return max(self.retention[corpus] for corpus in corpora) > (OLD if thing.old else 0)

    def is_held(self, step, but=frozenset()):
        """A hold wins over everything, in whichever of a run's corpora it was placed."""
        versions = [self.db.versions[serial] for serial in step.versions - but]
        runs = [self.db.runs[serial] for serial in step.runs - but]
        for hold in self.holds.values():
            documents = self._documents_under(hold)
            ours = (each for each in versions if each.corpus == hold.corpus)
            if any(hold.kind == "corpus" or each.document in documents for each in ours):
                return True
            if any(hold.corpus in run.corpora and self._covers(hold, run, documents) for run in runs):
                return True
        return False

    def _documents_under(self, hold):
        if hold.kind == "metadata":
            live = (
                each for each in self.db.versions.values() if not each.erased and each.corpus == hold.corpus
            )
            return {
                each.document
                for each in live
                if each.matter.lower() == hold.value.lower() or each.document in self.db.outdated
            }
        return {hold.value} if hold.kind == "document" else set()

    def _covers(self, hold, run, documents):
        match hold.kind:
            case "corpus":
                return True
            case "run":
                return run.name == hold.value
            case "conversation":
                return run.conversation == hold.value and not run.parent
            case "label":
                return run.erased != "whole" and run.matter.lower() == hold.value.lower()
        return hold.with_runs and any(
            self.db.versions[serial].document in documents for serial in run.quotable
        )

    def plan(self, steps, *, override=False, all_or_nothing=False):
        """The steps that go."""

        def may_go(step):
            is_young = any(
                self.is_young(each, [each.corpus]) for each in map(self.db.versions.get, step.versions)
            )
            is_young |= any(self.is_young(run, run.corpora) for run in map(self.db.runs.get, step.runs))
            return not self.is_held(step) and (override or not is_young)

        going = tuple(filter(may_go, steps))
        return () if all_or_nothing and len(going) < len(steps) else going

    def carry_out(self, steps, *, disposal=False):
        going = [self.db.versions[serial] for step in steps for serial in step.versions]
        texts = {(each.document, each.text) for each in going if not each.erased}
        self._remove(steps)
        texts -= {(each.document, each.text) for each in self.db.versions.values() if not each.erased}
        self.erasures.append(Erasure(steps, frozenset(() if disposal else texts), disposal))
        self.db.erasures = len(self.erasures)

    def _remove(self, steps):
        for step in steps:
            for version in map(self.db.versions.get, step.versions):
                version.erased, version.ended = True, version.ended or self.serial()
            for run in map(self.db.runs.get, step.runs):
                run.erased = "whole" if step.whole_runs else run.erased or "redacted"

    # A restore reopens nothing.

    def back_up(self):
        return deepcopy(self.db)

    def restore(self, backup):
        self.db = deepcopy(backup)
        self.db.grants -= self.revoked_grants
        self.db.lost_restricted |= {document for document, (_, readers) in self.latest.items() if readers}
        self.db.lost_walled |= {document for document, denied in self.latest_denied.items() if denied}
        for document in self.db.readers:
            newest, (serial, readers) = self.versions_of(document)[-1].serial, self.latest[document]
            if serial > newest and readers and self.db.readers[document] != NOBODY:
                self.db.readers[document] = readers
            for each in self.versions_of(document) if serial > newest else ():
                each.walls |= self.latest_denied[document]
            if serial > newest and any(
                (hold.kind, hold.corpus) == ("metadata", CORPUS_OF[document]) for hold in self.holds.values()
            ):
                self.db.outdated.add(document)
            if self.deleted.get(document, 0) >= newest and not all(
                e.erased for e in self.versions_of(document)
            ):
                self._delete(document)
        for erasure in self.erasures[self.db.erasures :]:
            self._repeat(erasure)
        self.db.erasures = len(self.erasures)

    def _repeat(self, erasure):
        """What it took goes again, held or not. A hold keeps only what the backup has beyond that."""
        taken = frozenset(serial for step in erasure.steps for serial in step.versions | step.runs)
        whole_runs = any(step.whole_runs and step.versions for step in erasure.steps)
        steps = [
            self.step(versions=[each], whole_runs=whole_runs, alone=True)
            for each in self.db.versions.values()
            if each.serial in taken or (not each.erased and (each.document, each.text) in erasure.texts)
        ]
        for step in erasure.steps:
            if not erasure.disposal and (versions := self.versions_of(step.whole_document)):
                steps.append(self.step(versions=versions[-1:], whole_runs=whole_runs))
            runs = [self.db.runs[serial] for serial in step.runs if serial in self.db.runs]
            steps += [self.step(runs=[run], whole_runs=step.whole_runs) for run in runs]
        staying = [step for step in steps if self.is_held(step, but=taken)]
        for version in (self.db.versions[serial] for step in staying for serial in step.versions):
            self.db.readers[version.document] = NOBODY
            if not version.ended:
                self._delete(version.document)
        self._remove([step for step in steps if step not in staying])
