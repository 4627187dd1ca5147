"""A program or a script that was written against a release keeps working."""

import json
from importlib import import_module
from pathlib import Path

import pytest

from tests.release import surface

RELEASES = pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])


def released(release):
    return json.loads(Path(__file__).with_name(f"surface-{release}.json").read_text())


def broken_calls(old, new):
    """The parameters for which a call that the old signature took would now fail, or mean something else."""
    (old_places, old_keywords), (new_places, new_keywords) = (
        map(str.split, f" {signature} ".partition(" * ")[::2]) for signature in (old, new)
    )
    before, now = old_places + old_keywords, new_places + new_keywords
    moved = [
        a
        for a, b in zip(old_places, [*new_places, *[""] * 99], strict=False)
        if a.rstrip("=") != b.rstrip("=")
    ]
    gone = [word for word in before if word not in now and f"{word}=" not in now]
    demanded = [
        word for word in now if word not in before and not word.endswith("=") and not word.startswith("*")
    ]
    return sorted({*moved, *gone, *demanded})


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("a b= * c=", []),
        ("a= b= d= * c= e=", []),
        ("a b= c=", []),
        ("b= a * c=", ["a", "b="]),
        ("a * b= c=", ["b="]),
        ("a b * c=", ["b", "b="]),
        ("a b=", ["c="]),
        ("a b= * c= d", ["d"]),
    ],
)
def test_the_comparison_of_signatures(new, broken):
    assert broken_calls("a b= * c=", new) == broken


@RELEASES
def test_every_name_and_signature_is_kept(release):
    lost = {}
    for module, names in released(release)["names"].items():
        import_module(module)
        for name, old in names.items():
            try:
                found = surface.find(module, name)
            except AttributeError:
                lost[module, name] = "is gone"
                continue
            if old is not None:
                lost[module, name] = min((broken_calls(old, now) for now in surface.forms(found)), key=len)
    assert {path: how for path, how in lost.items() if how} == {}


@RELEASES
def test_every_command_and_flag_is_kept(release):
    now = dict(surface.commands())
    lost = {
        path: broken_calls(old, now[path]) if path in now else "is gone"
        for path, old in released(release)["commands"].items()
    }
    assert {path: how for path, how in lost.items() if how} == {}
