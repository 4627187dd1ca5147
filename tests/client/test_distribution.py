"""The two wheels hold the same files, so they must say the same of them."""

import tomllib
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[2]
FULL, LIGHT = (
    tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, ROOT / "client")
)


def test_the_wheels_are_one_release():
    for key in ("version", "requires-python", "license", "scripts"):
        assert LIGHT[key] == FULL[key]


def test_the_full_wheel_has_each_of_the_clients_requirements_with_the_same_bounds():
    wanted = chain(LIGHT["dependencies"], *LIGHT["optional-dependencies"].values())
    offered = chain(
        FULL["dependencies"],
        *(FULL["optional-dependencies"][each] for each in ("azure", "gcs", "langchain", "llama-index")),
    )
    assert {each for each in wanted if not each.startswith("leafscar-client")} <= set(offered)
