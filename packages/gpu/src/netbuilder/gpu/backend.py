"""The back end object. CuPy is loaded only when a region is compiled for the device."""

from netbuilder import proto
from netbuilder.extend.compiler import CompiledRegion, Region, select_backend
from netbuilder.extend.tensor_ir import primitives
from netbuilder.extend.values import get_parts

from .runtime.requirements import describe_missing_requirement


class CudaBackend:
    name = "gpu"
    device_type: int = proto.CUDA

    def missing(self) -> str:
        return describe_missing_requirement()

    def compile(self, region: Region) -> CompiledRegion:
        if not _has_array_work(region) and (host_backend := select_backend("auto").backend):
            return host_backend.compile(region)  # one core runs scalar code many times faster than one GPU thread
        from .executor import DeviceRegion

        return DeviceRegion(region)


def _has_array_work(region: Region) -> bool:
    for block in region.blocks:
        parts = [part for value in (*block.loads.values(), *block.stores.values()) for part in get_parts(value)]
        if any(size != 1 for part in parts for size in part.node.shape):
            return True
        if any(node.primitive is primitives.REDUCE for node in block.graph.nodes):
            return True
    return False
