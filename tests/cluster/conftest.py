import os

import pytest

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")  # this keeps Ray on loopback


@pytest.fixture(scope="package")
def cluster():
    """Two Ray nodes on this machine, which have the resources `left` and `right`."""
    from ray.cluster_utils import Cluster

    options = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    nodes = Cluster(True, head_node_args={**options, "resources": {"left": 9}, "include_dashboard": False})
    nodes.add_node(**options, resources={"right": 9})
    yield nodes
    nodes.shutdown()


@pytest.fixture(scope="package")
def session(cluster):
    from netbuilder.ray import RaySession

    with RaySession(cluster.address) as ray_session:
        yield ray_session
