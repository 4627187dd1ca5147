"""How a replica's parts are put together."""

import pytest

from leafscar.governance.access.refusals import Refusals
from leafscar.governance.retention.holds import Holds
from leafscar.ledger import Keyring, Ledger
from leafscar.ledger.postgres import Database
from leafscar.operations.container import Container


@pytest.fixture
def parts(tmp_path):
    return Container(Keyring.create(tmp_path / "keys.json"), Database("", 2))


def test_each_part_is_made_once_from_those_that_it_names(parts):
    assert parts[Holds].ledger is parts[Ledger]
    assert parts[Ledger].keys is parts[Keyring]


def test_a_setting_that_is_not_given_and_a_part_that_is_made_late_are_refused(parts):
    with pytest.raises(TypeError, match="Refusals needs `interval_seconds`"):
        parts[Refusals]
    with pytest.raises(TypeError, match="Ledger was needed before"):
        parts.make(Ledger)
