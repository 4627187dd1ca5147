"""Checks a request's filters against only the documents that the caller may read, so that errors reveal no others."""

from collections.abc import Sequence

from leafscar.corpus.catalog import Corpus
from leafscar.corpus.filters import EQUALITIES, ID_FIELD, condition_for, type_of, types_met
from leafscar.errors import InvalidArgument
from leafscar.governance.access.reading import MAY_READ, Reader
from leafscar.ledger.postgres import Database
from leafscar.ledger.projections.facets import as_number, field_facet
from leafscar.v1 import common_pb2 as common

_TYPES = {"S": "strings", "N": "numbers", "D": "dates", "B": "booleans"}
_ID_NAMES = ("id", "_id", "document_id", "documentid")
_READABLE = f"corpus = ANY (%(corpora)s) AND {MAY_READ}"
_TYPES_HELD = f"""
    SELECT right(f, 1) FROM unnest(%(types)s::text[]) AS f
    WHERE EXISTS (SELECT FROM versions WHERE facets @> ARRAY[f] AND {_READABLE})"""
_OTHER_DATES = f"""
    SELECT FROM versions, unnest(facets) AS f
    WHERE facets @> ARRAY[%(field)s || 'S'] AND valid_to IS NULL AND {_READABLE}
    AND starts_with(f, %(field)s || 's') AND substr(f, length(%(field)s) + 2) ~ %(date)s LIMIT 1"""
_ANY_DATE = r"^(\d{1,4}|[A-Za-z]{3,9})[-./ ]+(\d{1,2}|[A-Za-z]{3,9})[-./, ]+\d{2,4}"  # 1/3/24, March 1, 2024


async def check_filters(
    database: Database, corpora: Sequence[Corpus], reader: Reader, filters: Sequence[common.Filter]
) -> None:
    """Refuses a filter that would miss documents because of a mistake: a mistyped field, or the wrong type.

    If a field holds no strings, a numeral such as "10.50" is converted to a number in place. Only the documents that
    the reader may read are considered.
    """
    for filter_ in filters:
        condition_for(filter_)
        if filter_.field == ID_FIELD:
            continue
        name, field = filter_.field[:200], field_facet(filter_.field)
        parameters = reader.parameters | {"corpora": [each.id for each in corpora], "field": field}
        types = {"types": [field + letter for letter in (*_TYPES, "M")]}
        held = {letter for (letter,) in await database.rows(_TYPES_HELD, parameters | types)}
        if not held:
            hint = (
                f" To filter on a document's own id, name the field {ID_FIELD}."
                if name.lower() in _ID_NAMES
                else ""
            )
            where = " or ".join(each.name for each in corpora)
            raise InvalidArgument(
                f"No document in {where} has the metadata field {name!r}.{hint}", field="filters"
            )
        if filter_.operator == common.OPERATOR_STARTS_WITH:
            if not held & {"S", "D"}:
                raise InvalidArgument(
                    f"The field {name!r} holds {_named(held)}, which have no prefixes.", field="filters"
                )
            continue
        for value in filter_.values if "N" in held and "S" not in held else ():
            if (number := as_number(value.string_value)) is not None and abs(number) <= 2**53:
                value.number_value = number
        if misfit := next((value for value in filter_.values if not held & types_met(filter_, value)), None):
            raise InvalidArgument(
                f"The field {name!r} holds {_named(held)}, but the filter gives {_TYPES[type_of(misfit)]}.",
                field="filters",
            )
        compares_dates = filter_.operator not in EQUALITIES and type_of(filter_.values[0]) == "D"
        if (
            compares_dates
            and "S" in held
            and await database.rows(_OTHER_DATES, parameters | {"date": _ANY_DATE})
        ):
            raise InvalidArgument(
                f"Some documents have a date in {name!r} that is not written as YYYY-MM-DD, so a comparison "
                "would leave them out. Ingest them again with the date in that form.",
                field="filters",
            )


def _named(letters: set[str]) -> str:
    return " and ".join(_TYPES[letter] for letter in sorted(letters - {"M"}))
