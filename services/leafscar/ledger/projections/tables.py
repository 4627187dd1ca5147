"""The tables and columns that selectors query, for SQLAlchemy Core. The migrations make and explain them."""

from typing import Any

from sqlalchemy import (
    REAL,
    Boolean,
    Column,
    ColumnElement,
    DateTime,
    Integer,
    MetaData,
    Table,
    Text,
    exists,
    func,
    select,
)
from sqlalchemy.dialects.postgresql import ARRAY

metadata = MetaData()

TIME, TEXTS, INTEGERS = DateTime(timezone=True), ARRAY(Text), ARRAY(Integer)


def declare(name: str, /, **types: Any) -> Table:
    return Table(name, metadata, *(Column(column, kind) for column, kind in types.items()))


corpora = declare("corpora", id=Text, name=Text)
versions = declare("versions", version=Integer, document_key=Text)
runs = declare(
    "runs",
    name=Text,
    corpus=Text,
    actor=Text,
    policy=Text,
    created=TIME,
    fork_of=Text,
    rollout_of=Text,
    state=Text,
    ended=TIME,
    suspects=Integer,
    erased=Text,
    user_id=Text,
    labels=TEXTS,
    words=TEXTS,
    weak=Boolean,
    other_corpora=TEXTS,
    conversation=Text,
    follows=TEXTS,
    backtest=Text,
    repeats=Text,
)
archived = declare("archived", run=Text)
IS_LIVE = runs.c.backtest.is_(None)
"""A condition on `runs`: the run is no test."""
answers = declare("answers", run=Text, seq=Integer, unsupported=Boolean)
ratings = declare("ratings", run=Text, answer=Integer, rating=Integer)
assessments = declare("assessments", run=Text, answer=Integer, is_right=Boolean)
drawn_answers = declare("drawn_answers", run=Text, answer=Integer)
callers = declare("callers", actor=Text, name=Text, caseless=Text)
users = declare("users", id=Text, corpus=Text, name=Text, caseless=Text)
draws = declare("draws", run=Text, chunk=Text, sample=Text)
verdicts = declare("verdicts", run=Text, chunk=Text, relevant=Boolean, seq=Integer)
judged = declare("judged", run=Text, chunk=Text, seq=Integer)
exposures = declare(
    "exposures", run=Text, passed_over=INTEGERS, shown=INTEGERS, pruned=INTEGERS, returned=INTEGERS
)
prunes = declare("prunes", run=Text, chunk=Text, turn=Integer)
suspects = declare("suspects", run=Text, chunk=Text, strength=REAL)


def user_named(user_id: ColumnElement[Any]) -> ColumnElement[Any]:
    """The name behind a pseudonym or, once that is erased, the pseudonym."""
    return func.coalesce(select(users.c.name).filter_by(id=user_id).scalar_subquery(), user_id)


def has_unsupported_answer(run: ColumnElement[Any]) -> ColumnElement[bool]:
    its = answers.alias()
    return exists().where(its.c.run == run, its.c.unsupported)


def rating_of(run: ColumnElement[Any]) -> ColumnElement[Any]:
    """Down, which has the higher number, if any of the run's answers is rated down."""
    its = ratings.alias()
    return select(func.max(its.c.rating)).where(its.c.run == run).scalar_subquery()


def governed_by(corpus_id: str) -> ColumnElement[bool]:
    """A condition on `runs`: the run, or its conversation before it, searched this corpus."""
    return func.is_governed_by(runs.table_valued(), corpus_id, type_=Boolean)
