import pytest

from leafscar.client import AsyncClient
from tests.support.site import ADMIN_TOKEN


@pytest.fixture
async def admin(site):
    """A client of an empty service. Its `replica` calls any RPC."""
    async with site.serve() as replica, AsyncClient(replica.address, token=ADMIN_TOKEN) as connected:
        connected.replica = replica
        yield connected
