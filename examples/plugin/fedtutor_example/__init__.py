"""A model's specification and a strategy. A coordinator loads this file, so it needs no torch."""

from fedtutor import ModelSpec, Options, Strategy

PFA = ModelSpec(
    name="pfa",
    implementation="fedtutor_example.pfa:Pfa",
    defaults={"rounds": 10, "learning_rate": 0.03, "batch_size": 256},
)


class ClipOptions(Options):
    limit: float = 0.5


class FedClip(Strategy):
    """FedAvg in which no weight moves further than `limit` in a round."""

    Options = ClipOptions

    def server_step(self, update, state):
        return update.clip(-self.options.limit, self.options.limit), {}
