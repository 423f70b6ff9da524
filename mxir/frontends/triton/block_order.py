"""Put a function's blocks in the order that the simulator needs.

It runs first the lanes that are earliest in the code. So lanes meet again after a branch only if
every edge leads forwards, but for those that close a loop, and a loop's exits follow all of it.
LLVM leaves its blocks in any order.
"""

from __future__ import annotations

from mxir.frontends.triton.llvm_text import Function


def in_order(function: Function) -> list[tuple[str, bool]]:
    """Each label with `False`. That of a loop's header comes again after the loop, with `True`."""
    entry = next(iter(function.blocks))
    predecessors: dict[str, list[str]] = {entry: []}
    postorder, path = [], [(entry, iter(function.successors(entry)))]
    while path:
        label, successors = path[-1]
        if (successor := next(successors, None)) is None:
            postorder.append(path.pop()[0])
            continue
        if successor not in predecessors:
            path.append((successor, iter(function.successors(successor))))
        predecessors.setdefault(successor, []).append(label)
    rank = {label: number for number, label in enumerate(reversed(postorder))}

    # A block sorts by the ranks of the headers of its loops, outermost first, and then by its own.
    loops: dict[str, list[int]] = {label: [] for label in rank}
    keys = {}
    for header in rank:
        body, pending = set(), [x for x in predecessors[header] if rank[x] >= rank[header]]
        while pending:
            if (label := pending.pop()) not in body and rank[label] >= rank[header]:
                body.add(label)
                loops[label].append(rank[header])
                pending += predecessors[label] if label != header else []
        keys[header, False] = (*loops[header], rank[header])
        if body:
            keys[header, True] = (*loops[header], len(rank))
    return sorted(keys, key=keys.__getitem__)
