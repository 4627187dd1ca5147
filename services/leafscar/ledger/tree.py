"""The Merkle tree over the log, as Postgres holds it."""

from collections.abc import Iterable, Sequence, Set

from leafscar.errors import LedgerBroken
from leafscar.ledger import log
from leafscar.ledger.postgres import Connection, Statement, int_array, rows
from leafscar.proof.merkle import Frontier, Node, Range, combine, leaf_hash, peaks

LOWEST_STORED_LEVEL = 4


async def frontier(connection: Connection, leaves: int) -> Frontier:
    wanted = peaks(0, leaves)
    found = await nodes(connection, wanted)
    return Frontier(leaves, [found[node] for node in wanted])


async def hashes(connection: Connection, ranges: Sequence[Range]) -> list[bytes]:
    """The hash of each range of leaves: a proof, or with one range from 0, a root."""
    covers = [peaks(start, end) for start, end in ranges]
    found = await nodes(connection, {node for cover in covers for node in cover})
    return [combine([found[node] for node in cover]) for cover in covers]


def grow(edge: Frontier, leaves: Iterable[bytes]) -> Statement:
    """Adds leaves to the frontier, and returns the statement that stores the nodes that they complete."""
    grown = [node for leaf in leaves for node in edge.append(leaf) if node[0] >= LOWEST_STORED_LEVEL]
    columns = [[node[column] for node in grown] for column in range(3)]
    return "INSERT INTO tree SELECT * FROM unnest(%b::int[], %b::bigint[], %b::bytea[])", columns


async def differing(
    connection: Connection, given: Set[tuple[int, int, bytes]]
) -> Set[tuple[int, int, bytes]]:
    """The given nodes, each a level, an index and a hash, that the stored tree does not have."""
    query = "SELECT * FROM unnest(%s::int[], %s::bigint[]) AS n (level, index) JOIN tree USING (level, index)"
    wanted = int_array(node[0] for node in given), int_array(node[1] for node in given)
    return given - set(await rows(connection, query, wanted))


async def rebuild(connection: Connection) -> None:
    """Rebuilds the tree from the events themselves, and the archived ones' leaves. Hold the sealer's lock."""
    for broken in await log.deleted(connection):
        raise broken
    await connection.execute("DELETE FROM tree")
    query = """SELECT position, (SELECT record FROM events e WHERE (e.stream, e.seq) = (log.stream, log.seq))
               FROM log WHERE position = ANY (%s::bigint[])"""
    edge = Frontier()
    async for page in log.leaves(connection, range(await log.size(connection))):
        for some in (page[at : at + 500] for at in range(0, len(page), 500)):
            records: dict[int, bytes] = dict(
                await rows(connection, query, (int_array(at for at, _ in some),))
            )
            hashes = (leaf_hash(records[at]) if at in records else leaf for at, leaf in some)
            await connection.execute(*grow(edge, hashes))


async def nodes(connection: Connection, wanted: Iterable[Node]) -> dict[Node, bytes]:
    spans = {(level, index): range(index << level, (index + 1) << level) for level, index in wanted}
    high = [node for node in spans if node[0] >= LOWEST_STORED_LEVEL]
    low = [node for node in spans if node[0] < LOWEST_STORED_LEVEL]
    query = """SELECT level, index, hash FROM unnest(%s::int[], %s::bigint[]) AS wanted (level, index)
               JOIN tree USING (level, index)
               UNION ALL SELECT 0, position, hash FROM log WHERE position = ANY (%s::bigint[])"""
    parameters = [n[0] for n in high], [n[1] for n in high], [leaf for node in low for leaf in spans[node]]
    found = {(level, index): digest for level, index, digest in await rows(connection, query, parameters)}
    if lacking := [leaf for leaf in parameters[2] if (0, leaf) not in found]:
        found |= {(0, at): leaf for at, leaf in (await log.kept_leaves(connection, lacking)).items()}
    try:
        for node in low:
            subtree = Frontier()
            for leaf in spans[node]:
                subtree.append(found[0, leaf])
            found[node] = subtree.root()
        return {node: found[node] for node in spans}
    except KeyError:
        raise LedgerBroken("A part of the log's tree is missing. Run `leafscar audit verify`.") from None
