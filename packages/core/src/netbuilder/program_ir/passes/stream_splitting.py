"""Stream splitting: each thread gets its own random streams, so that its draws do not depend on timing."""

import dataclasses
from collections import Counter
from collections.abc import Mapping

from netbuilder.operators.caffe2.random_fills import SplitRandom

from ..structured import Block, Branch, Call, Loop, Node, Parallel, mangle_name, walk_calls


def split_streams(root: Node, seeds: dict[str, int | None]) -> Node:
    """Return `root` with no stream that two threads use at once, and add the new streams to `seeds`.

    The first thread that uses a stream continues it. Each other thread, and each reporter, gets a stream that is
    seeded from that one before the threads start.
    """
    if not seeds:
        return root
    return _StreamSplitter(seeds).rewrite_node(root, {})


class _StreamSplitter:
    def __init__(self, seeds: dict[str, int | None]) -> None:
        self._seeds = seeds
        self._split_counts = Counter[str]()

    def rewrite_node(self, node: Node, renames: Mapping[str, str]) -> Node:
        """Return `node` with its streams split. `renames` maps each original stream to that of the current thread."""
        if isinstance(node, Call) and node.stream and node.stream in renames:
            return dataclasses.replace(node, stream=renames[node.stream])
        if isinstance(node, Block | Loop):
            return dataclasses.replace(node, body=tuple([self.rewrite_node(child, renames) for child in node.body]))
        if isinstance(node, Branch):
            then = tuple([self.rewrite_node(child, renames) for child in node.then])
            otherwise = tuple([self.rewrite_node(child, renames) for child in node.otherwise])
            return dataclasses.replace(node, then=then, otherwise=otherwise)
        return self._rewrite_parallel(node, renames) if isinstance(node, Parallel) else node

    def _rewrite_parallel(self, parallel: Parallel, renames: Mapping[str, str]) -> Node:
        splits: list[Call] = []

        def rewrite_thread(thread: Node, shared_streams: set[str]) -> Node:
            thread_renames = dict(renames)
            for stream in sorted(shared_streams):
                thread_renames[stream] = self._create_stream(stream)
                parent = renames.get(stream, stream)
                splits.append(Call(SplitRandom, (), (thread_renames[stream],), stream=parent))
            return self.rewrite_node(thread, thread_renames)

        threads = []
        used_streams: set[str] = set()
        for thread in parallel.threads:
            streams = _find_streams(thread)
            threads.append(rewrite_thread(thread, streams & used_streams))
            used_streams |= streams
        reporters = [(rewrite_thread(node, _find_streams(node)), seconds) for node, seconds in parallel.reporters]
        rewritten = Parallel(tuple(threads), tuple(reporters))
        return Block("split streams", (*splits, rewritten)) if splits else rewritten

    def _create_stream(self, original: str) -> str:
        self._split_counts[original] += 1
        stream = mangle_name(original, self._split_counts[original])
        # This seed applies only if a subscription adds the stream after the threads have started.
        self._seeds[stream] = (self._seeds[original] or 0) + (self._split_counts[original] << 32)
        return stream


def _find_streams(root: Node) -> set[str]:
    return {call.stream for call in walk_calls(root) if call.stream}
