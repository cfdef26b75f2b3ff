"""A run that goes on from a trained model takes steps in proportion to what is new.

A run's rounds are about what its answers can bear. Training as much again on mostly the same
answers overfits them, and a small federation's validation is too noisy to say when to stop.
"""

from dataclasses import dataclass

from fedtutor_server.aggregation.backend import Total

SMALLEST_SHARE = 0.05
"""The weights must still follow the counts, and answers that have replaced as many old ones."""


@dataclass(frozen=True)
class Learned:
    """What the starting model has been trained on."""

    examples: float = 0
    """The most that it, or a model that it went on from, has had in a round. Those of a run with
    fewer rounds than this one count for that much less."""
    new_skills: float = 0
    """The share of this run's skills that it does not know."""
    trains_on_at: int | None = None
    """With exactly this many examples nothing is new, so whoever asked wants more training."""

    def step_share(self, total: Total) -> float:
        """Of the coordinator's usual step, in the round whose sum is `total`."""
        examples = round(float(total.arrays["examples"]))
        # Under privacy budgets a model is short of training, and every step has been paid for.
        private = all(report.epsilon_limit for report in total.reports.values())
        if private or examples == self.trains_on_at:
            return 1
        return max(1 - self.examples / max(examples, 1), self.new_skills, SMALLEST_SHARE)
