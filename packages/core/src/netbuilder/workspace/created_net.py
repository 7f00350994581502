"""The nets of `CreateNet`, which keep their runs between calls of `RunNet`."""

import copy

from netbuilder import proto
from netbuilder.core import Net, execution_step
from netbuilder.core.plan import find_proto_owner
from netbuilder.process_state import LRUCache
from netbuilder.runtime.run import Run
from netbuilder.runtime.store import Store

from .plan_sources import get_plan_source

_MAX_LOOP_RUNS = 7


class CreatedNet:
    """A snapshot of `net`, with one `Run` for each recent iteration count. Creating it creates the net's outputs."""

    def __init__(self, net: Net | proto.NetDef, store: Store) -> None:
        original = net if isinstance(net, Net) else find_proto_owner(net)
        self._net = Net.from_proto(copy.deepcopy(net.Proto() if isinstance(net, Net) else net))
        if original:
            self._net.copy_metadata_from(original)
        # Subscriptions on the original apply to the snapshot.
        self.source = get_plan_source(self._net)._replace(list_programs=lambda: [original] if original else [])
        executable = self.source.snapshot.get_executable(0, {*store.slots, *self._net.read_captured()})
        for name in executable.step_ir.created_blobs:
            store.get_slot(name)
        self._store = store
        self._single_run = Run(self.source, store)
        self._single_run.keeps_buffers = True
        self._loop_runs = LRUCache[int, Run](_MAX_LOOP_RUNS)  # by iteration count

    def get_run(self, iteration_count: int) -> Run:
        if iteration_count == 1:
            return self._single_run
        run = self._loop_runs.get(iteration_count)
        return run or self._loop_runs.add(iteration_count, self._create_loop_run(iteration_count))

    def list_runs(self) -> list[Run]:
        return [self._single_run, *(run for _, run in self._loop_runs.list_items())]

    def _create_loop_run(self, iteration_count: int) -> Run:
        loop = execution_step(self._net.Name(), self._net, iteration_count)
        run = Run(self.source._replace(snapshot=get_plan_source(loop).snapshot), self._store)
        run.streams = self._single_run.streams
        return run
