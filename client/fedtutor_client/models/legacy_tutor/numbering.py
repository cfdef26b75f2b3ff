"""Where answers have times, these releases numbered a school's own problems by their first answers.
That decided which of them were neighbours."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedtutor_client.data.records import EncodedQuestions, Records
from fedtutor_common.protocol.catalogue import Catalogue


class FirstAnswerOrder:
    def __init__(self, catalogue: Catalogue) -> None:
        self._first_own, self._numbers = catalogue.problem_rows, dict[int, int]()

    def answered(self, records: Records) -> Records:
        if (own := records.questions.at_school) is not None and not np.isnan(records.time).all():
            for problem in pd.unique(own.problem[records.time_rank.argsort()]).tolist():
                if problem >= self._first_own:
                    self._numbers.setdefault(problem, self._first_own + len(self._numbers))
        return replace(records, questions=self.asked(records.questions))

    def asked(self, questions: EncodedQuestions) -> EncodedQuestions:
        if (own := questions.at_school) is None or not self._numbers:
            return questions
        unanswered = self._first_own + len(self._numbers)
        problems = [
            self._numbers.get(problem, unanswered) if problem >= self._first_own else problem
            for problem in own.problem.tolist()
        ]
        return replace(questions, at_school=replace(own, problem=np.array(problems, np.int32)))
