"""One sum by Flower's own SecAgg+ workflow and mod, in one process, for `masked_sum`."""

import logging
import os
import time

import numpy as np

from fedtutor_common.protocol.transport import FLOWER_ENVIRONMENT

os.environ.update(FLOWER_ENVIRONMENT)

from flwr.app import ArrayRecord, ConfigRecord, Context, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.supercore.task_identity import TaskIdentity

EXAMPLES = 1000


class Ones(NumPyClient):
    def fit(self, parameters, config):
        return [np.ones_like(parameters[0])], EXAMPLES, {}


class MemoryGrid:
    """Calls each node in turn. Serialising counts as the nodes' time, in Flower's favour."""

    def __init__(self, nodes):
        self.app = ClientApp(lambda context: Ones().to_client(), mods=[secaggplus_mod])
        self.contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in nodes}
        self.seconds = 0.0

    def send_and_receive(self, messages, timeout=None):
        started = time.process_time()
        copies = (message_from_proto(message_to_proto(message)) for message in messages)
        replies = [self.app(copy, self.contexts[copy.metadata.dst_node_id]) for copy in copies]
        self.seconds += time.process_time() - started
        return replies


def timed(count, values, *, shares, threshold):
    """One site's CPU seconds, and the coordinator's."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    grid = MemoryGrid(range(2, count + 2))
    state = {
        MAIN_CONFIGS_RECORD: ConfigRecord({Key.CURRENT_ROUND: 1}),
        MAIN_PARAMS_RECORD: ArrayRecord([np.zeros(values, np.float32)]),
    }
    context = LegacyContext(Context(1, 1, {}, RecordDict(state), {}))
    for node in grid.contexts:
        context.client_manager.register(GridClientProxy(node, grid, 1))
    started = time.process_time()
    SecAggPlusWorkflow(shares, threshold)(grid, context)
    seconds = time.process_time() - started
    (mean,) = context.state.array_records[MAIN_PARAMS_RECORD].to_numpy_ndarrays()
    np.testing.assert_allclose(mean, 1, atol=1e-3)
    return {"site_seconds": grid.seconds / count, "coordinator_seconds": seconds - grid.seconds}
