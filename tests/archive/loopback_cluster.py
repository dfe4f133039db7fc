"""Runs a Ray cluster of two nodes on loopback, and prints its address.

A line on standard input kills the second node, and the end of the input stops the cluster.
"""

import os
import sys

from keyhop.archive.cluster import QUIET_RAY

os.environ.update(QUIET_RAY)

from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with the dashboard and usage reporting off, this process of Ray's asks three cloud metadata
# addresses where it is, and reports that reporting is off. No setting stops that, so it is never started.
assert callable(Node.start_api_server)
Node.start_api_server = lambda *_, **__: None

NODE = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "num_gpus": 0, "include_log_monitor": False}
QUICK_TO_NOTICE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
# Or Ray would kill its workers when other tests have filled the machine's memory.
SETTINGS = QUICK_TO_NOTICE | {"memory_monitor_refresh_ms": 0}
cluster = Cluster(enable_token_auth=True)
try:
    cluster.add_node(**NODE, include_dashboard=False, no_monitor=True, _system_config=SETTINGS)
    second = cluster.add_node(**NODE)
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(second, allow_graceful=False)
finally:
    cluster.shutdown()
