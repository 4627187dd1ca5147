"""Times as people read them, in UTC."""

from datetime import UTC, datetime, time, timedelta


def written(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%-d %B %Y, %H:%M:%S} UTC"


def first_day(start: datetime) -> str:
    """The start of a period, which is the day that was chosen if it is a midnight."""
    return f"{start:%-d %B %Y}" if start.time() == time.min else written(start)


def last_day(end: datetime) -> str:
    """The end of a period. A chosen day ends at the midnight that follows it."""
    is_midnight = end.time() == time.min and end.toordinal() > 1
    return f"the end of {end - timedelta(days=1):%-d %B %Y}" if is_midnight else written(end)
