"""`tutor` as releases 0.1.0 and 0.2.0 stored it. It predicts what it did, and cannot be trained.

Only a stored model of those versions reaches this folder.
"""

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.models.legacy_tutor import knowledge
from fedtutor_client.models.legacy_tutor.examples import Histories
from fedtutor_client.models.legacy_tutor.network import Network
from fedtutor_client.models.legacy_tutor.tracker import SchoolTracker
from fedtutor_client.models.legacy_tutor.upgrade import from_version_1
from fedtutor_common.protocol.modelfile import ModelFile


class LegacyTutor(Network):
    @classmethod
    def upgraded(cls, stored: ModelFile) -> ModelFile:
        return from_version_1(stored, cls)

    def examples(self, cohort: Cohort) -> Histories:
        """A simulation's shared model holds the counts of these same students."""
        prior = self.statistics
        if self.answers_until is not None and knowledge.FROZEN not in prior:
            prior = knowledge.without(prior, cohort)
        return Histories(self, cohort, prior)

    def tracker(self) -> SchoolTracker:
        return SchoolTracker(self)
