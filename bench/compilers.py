"""One case, through mxir and through each peer."""

from __future__ import annotations

from bench import attention
from bench.cases import AttentionCase, Case
from bench.listings import Listing, Row, best_rows


def rows_of(case: Case | AttentionCase, with_peers: bool) -> list[Row]:
    if isinstance(case, AttentionCase):
        peers = attention.triton_listings(case) if with_peers else ()
        return best_rows(case, [attention.own_listing(case), *peers])
    plan = case.plan()
    kernel = plan.kernels[0]
    report, tile = kernel.report, plan.schedule.tile
    limit = report.bound(case.m, case.n, case.k).resource
    listings = [Listing("mxir", tile, report.waves, kernel.asm, report, limit)]
    if with_peers:
        from bench import iree_peer, triton_peer

        listings += [*triton_peer.listings(case), *iree_peer.listings(case)]
    return best_rows(case, listings)
