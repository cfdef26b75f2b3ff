"""A new model beside an earlier one and a constant guess, on a school's held-out answers."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedtutor_client.data.records import category_codes, encode
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.scoring.predictions import Predictions, predict_held_out
from fedtutor_client.scoring.replaying import replay
from fedtutor_client.scoring.scorer import Scorer
from fedtutor_common.errors import FedtutorError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.scoring.metrics import measure
from fedtutor_common.scoring.verdicts import LossDifference, Verdict
from fedtutor_common.settings.plugins import MODELS

log = logging.getLogger(__name__)


def judged_answers(attempts: Attempts, split: Split) -> Array:
    """[N] whether models are judged on each answer: those of students who never train one."""
    held_out: Array = split.of_students(attempts.ids("student")) != Role.TRAIN
    chosen: Array = held_out[category_codes(attempts.frame, "student")]
    return chosen


@dataclass(frozen=True)
class Judge:
    """Tests models on a school's held-out answers. It trains nothing, and sends nothing."""

    site: str
    attempts: Attempts
    split: Split
    cache: Path | None = None

    def scored(self, new: ModelFile, earlier: ModelFile | None) -> dict[str, Predictions]:
        """The predictions behind the tallies of `Compare`. Empty if `earlier` cannot be used
        here."""
        by_pair = all(_predicts_mastery(each) for each in (new, earlier) if each)
        made = self._predicted(new, by_pair)
        if earlier is None:
            return {"tally": made}
        try:
            made, before = _in_common(made, self._predicted(earlier, by_pair))
        except FedtutorError as error:
            log.warning("The model of run %s cannot be scored here. %s", earlier.info.name, error)
            return {}
        return {"tally": made, "earlier_tally": before}

    def decide(
        self, candidate: ModelFile, in_use: ModelFile | None, *, verdict: Verdict, took_part: bool
    ) -> tuple[bool, str]:
        """Whether the school should promote `candidate`, and why.

        Args:
            candidate: The school's own copy of a run's model.
            in_use: What its teachers see now, if anything.
            verdict: What the federation found.
            took_part: Whether this school's answers went into the candidate.
        """
        if not verdict.adopted:
            return False, f"The federation did not adopt it. {verdict.reason}"
        goes_by_verdict = f"so it goes by the federation's verdict. {verdict.reason}"
        if self.attempts.frame.empty:
            return True, f"This school has no answers yet, {goes_by_verdict}"
        known = self._known_share(candidate)
        much_less = in_use and known < 0.5 and 2 * known < self._known_share(in_use)
        if not took_part and (not known or much_less):  # Its own ids are not in the catalogue.
            return False, f"It knows the question or skill of {known:.0%} of this school's answers."
        try:
            scored = self.scored(candidate, in_use) or self.scored(candidate, None)
        except FedtutorError as error:
            return False, f"It cannot predict this school's answers. {error}"
        sums = Scorer(self.attempts.frame).sums(scored)
        new, to_constant = measure(sums["tally"]), LossDifference.to_constant(sums["tally"])
        if to_constant is None:
            return True, f"This school has too few held-out students to tell, {goes_by_verdict}"
        here = f"On {to_constant.students:,} held-out students of this school, it"
        gap, beats_nothing = (
            LossDifference.of(sums["gap"]) if "gap" in sums else None,
            to_constant.outcome() == "worse",
        )
        if gap is None or in_use is None or beats_nothing:
            return not beats_nothing, f"{here} {to_constant.in_words('a constant guess', new)}."
        found = f"{here} {gap.in_words(f'run {in_use.info.name}', new, strict=not took_part)}."
        remark = "" if took_part else " It was trained without this school's answers."
        return gap.outcome(strict=not took_part) != "worse", found + remark

    def _known_share(self, stored: ModelFile) -> float:
        return 1 - encode(self.attempts, stored.info.catalogue, self.site).questions.unseen_share

    def _predicted(self, stored: ModelFile, by_pair: bool) -> Predictions:
        """Of the judged answers or, `by_pair`, of the held-out (student, skill) pairs.

        Answers that have times are predicted as in use, each before the model has learned of it.
        """
        as_used = "time" in self.attempts.frame or _predicts_mastery(stored)
        if as_used and not by_pair:
            return replay(
                stored, self.site, self.attempts, judged_answers(self.attempts, self.split)
            )
        roles = Role.VALIDATION, Role.TEST
        return predict_held_out(
            self.site, self.attempts, stored, self.split, roles=roles, cache=self.cache
        )


def _predicts_mastery(stored: ModelFile) -> bool:
    return MODELS[stored.info.settings.model].predicts_mastery


def _in_common(one: Predictions, other: Predictions) -> tuple[Predictions, Predictions]:
    _, first, second = np.intersect1d(one.rows, other.rows, return_indices=True)
    alike = one.labels[first] == other.labels[second]  # Two models may define mastery differently.
    return one.take(first[alike]), other.take(second[alike])
