"""iCalendar: what a meeting is, when and where, and who is asked."""

import datetime
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import icalendar

from leafscar.readers import limits
from leafscar.readers.decoding import decode
from leafscar.readers.draft import Draft
from leafscar.readers.reading import USUAL, Reading

_PADDING = re.compile(r"(?<![ \t])[ \t]++(?=\n\S|\n*\Z)")  # At a line's end, unless it goes on below.
_FIELDS = {
    "SUMMARY": "Event", "STATUS": "Status", "DTSTART": "Starts", "DTEND": "Ends", "DURATION": "Lasts",
    "DUE": "Due", "RRULE": "Repeats", "LOCATION": "Location", "ORGANIZER": "Organizer",
    "ATTENDEE": "Attendees", "COMMENT": "Comment", "DESCRIPTION": "Description",
}  # fmt: skip


def read_ics(file: BinaryIO, reading: Reading = USUAL) -> Draft:
    data, draft = file.read(), Draft()
    limits.check_count(data.count(b"\n"), limits.MAX_CALENDAR_LINES, "lines in a calendar")
    text = _PADDING.sub("", decode(data, "utf-8", encoding=reading.encoding, notice=draft.notice))
    calendar: Any
    for calendar in icalendar.Calendar.from_ical(text.encode(), multiple=True):
        for event in calendar.walk():
            if event.name in ("VEVENT", "VTODO", "VJOURNAL"):
                if calendar.get("METHOD") == "CANCEL":
                    event["STATUS"] = "CANCELLED"
                draft.paragraph("\n".join(_lines(event)))
    return draft


def _lines(event: Any) -> Iterator[str]:
    for name, label in _FIELDS.items():
        values = event.get(name, [])
        if text := ", ".join(map(_shown, values if isinstance(values, list) else [values])).strip():
            yield f"{label}: {text}"


def _shown(value: Any) -> str:
    if isinstance(value, icalendar.vCalAddress):
        address, answer = value.split(":")[-1], value.params.get("PARTSTAT", "NEEDS-ACTION")
        person = f"{value.params['CN']} <{address}>" if "CN" in value.params else address
        return person if answer == "NEEDS-ACTION" else f"{person} ({answer.lower()})"
    if isinstance(value, icalendar.vDDDTypes):
        if isinstance(value.dt, datetime.datetime):
            return f"{value.dt:%Y-%m-%d %H:%M} {value.params.get('TZID') or value.dt.tzname() or ''}"
        return str(value.dt)
    return str(value if isinstance(value, str) else value.to_ical().decode())
