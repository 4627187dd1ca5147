import pytest

from leafscar.home import Home
from leafscar.operations.local.stack import Stack


@pytest.fixture
def stack(tmp_path):
    stack = Stack(Home(tmp_path / "home"))
    yield stack
    for daemon in (stack.service, stack.intake, stack.opensearch, stack.postgres):
        daemon.destroy()
