"""One node plays a cluster that enforces a balance over its zones."""

import json

import pytest
from opensearchpy import OpenSearch as Client

from leafscar.errors import FailedPrecondition
from leafscar.operations.local.opensearch import OpenSearch
from tests.servers.older import OpenSearch2
from tests.support.site import FIRM, documents_of

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module", params=[OpenSearch, OpenSearch2])
def in_a_zone(request, tmp_path_factory):
    class InAZone(request.param):
        def _lay_out(self, state, distribution):
            super()._lay_out(state, distribution)
            file = state / "config" / "opensearch.yml"
            file.write_text(json.dumps(json.loads(file.read_text()) | {"node.attr.zone": "a"}))

    server = InAZone(tmp_path_factory.mktemp("zoned"))
    server.start()
    with Client(server.url) as client:
        yield server.url, client
    server.destroy()


@pytest.mark.parametrize(
    ("zones", "replicas", "made"),
    [("a,b,c", None, "0-2"), ("a,b", None, "0-1"), ("a,b,c", "2", "false"), ("a,b,c", "1", None)],
)
async def test_an_index_has_a_copy_for_each_zone(site, in_a_zone, zones, replicas, made):
    url, client = in_a_zone
    awareness = {"balance": True, "attributes": "zone", "force.zone.values": zones}
    client.cluster.put_settings(body={"transient": {"cluster.routing.allocation.awareness": awareness}})
    async with site.serve(opensearch_url=url, opensearch_replicas=replicas) as replica:
        if made is None:
            with pytest.raises(FailedPrecondition, match=r"3 zones\. Unset LEAFSCAR_OPENSEARCH_REPLICAS"):
                await replica.ingest(FIRM)
            return
        await replica.ingest(FIRM)
        assert "cap" in documents_of(await replica.search("vessel lease"))
        assert (await replica.GetHealth()).checks[-1].ok
        corpus = (await replica.GetCorpus(corpus="firm")).corpus.resource_name.removeprefix("corpora/")
    [index] = client.indices.get_settings(index=f"leafscar-{corpus}-*").values()
    assert index["settings"]["index"].get("auto_expand_replicas", "false") == made
