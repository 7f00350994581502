"""The check that no gradient has to cross the header of an open loop, or a net that was built elsewhere.

The backward pass stops at such a *join*: a version that has `sources`, but neither a tape entry nor a region.
"""

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from netbuilder.errors import append_source_location
from netbuilder.extend.building import build_context

from ..emitter import Emitter
from ..errors import StagingError
from ..versions import Region, Version
from .parameters import is_discrete_version
from .region_vjp import RegionAnalysis


def reject_paths_through_joins(emitter: Emitter, used_versions: Iterable[Any], targets: Collection[Version]) -> None:
    """Raise `StagingError` if one of `targets` lies beyond a join among `used_versions`.

    The sources of a loop header are complete only when the loop ends, so the check runs again then.
    """
    joins = [version for version in used_versions if version.sources and not version.region]
    open_loops = [region for region in emitter.regions if region.is_loop]
    check = _JoinCheck(emitter, joins, open_loops)
    if open_loops:
        open_loops[0].at_end.append(lambda: check.validate_targets(targets, have_loops_ended=True))
    check.validate_targets(targets, have_loops_ended=not open_loops)


class _JoinCheck:
    def __init__(self, emitter: Emitter, joins: Sequence[Version], loops: Sequence[Region]) -> None:
        self._joins = joins
        self._loops = loops
        self._source_location = build_context.get_source_location()
        self._analyze_region = functools.cache(functools.partial(RegionAnalysis, emitter))

    def validate_targets(self, targets: Iterable[Version], have_loops_ended: bool) -> None:
        for target in targets:
            # A blob that a loop does not write has the same value inside the loop as before it.
            while have_loops_ended and len(target.sources) == 1:
                target = target.sources[0]
            # If a loop creates the target in each iteration, then earlier iterations used other values.
            creating_loops = [loop for loop in self._loops if not have_loops_ended or target.depth >= loop.depth]
            barriers = {header for loop in creating_loops for header in loop.carried.values()}
            if target in self._find_ancestors(barriers):
                message = (
                    f"the gradient for {target.blob.rpartition('/')[2]!r} would pass through the start of the loop "
                    "that it is in, or through a net that was built elsewhere. Compute that value inside the loop, "
                    "take the gradient after the loop, or use ops.StopGradient to leave the path out"
                )
                raise StagingError(append_source_location(self._source_location, message))

    def _find_ancestors(self, barriers: Collection[Version]) -> set[Version]:
        """Return the versions to which a gradient at the joins would flow back, without crossing `barriers`."""
        ancestors: set[Version] = set()
        pending: list[Any] = [source for join in self._joins if join not in barriers for source in join.sources]
        while pending:
            version = pending.pop()
            if version in ancestors:
                continue
            ancestors.add(version)
            if version in barriers or is_discrete_version(version):
                continue
            entry = version.tape_entry
            pending += entry.inputs if entry and entry.is_differentiable else version.sources
            if version.region:
                pending += self._analyze_region(version.region).find_sources([version.blob])
        return ancestors
