import pytest

from tests.support.site import FIRM
from tests.support.web import HTTP


@pytest.fixture
async def replica(site):
    async with site.serve(**HTTP) as replica:
        await replica.ingest(FIRM)
        yield replica
