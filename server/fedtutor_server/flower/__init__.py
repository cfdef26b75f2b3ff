"""The coordinator's adapter to Flower: the ServerApp, and its link through a SuperLink."""

import os

from fedtutor_common.protocol.transport import FLOWER_ENVIRONMENT

os.environ.update(FLOWER_ENVIRONMENT)
