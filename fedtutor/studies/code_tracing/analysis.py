"""The paper's tests, and a verdict on each of its claims."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from fedtutor.studies.code_tracing.plan import MODELS, REGIMES
from fedtutor.studies.code_tracing.study import Search
from fedtutor_client.code.programs import read_programs
from fedtutor_client.data.records import NONE, category_codes
from fedtutor_client.data.table import Attempts
from fedtutor_common.protocol.arrays import Array

LEVEL = 0.05
EMBEDDINGS = ("code-dkt", "sann-dkt", "srcml-dkt")
WILCOXON, PAIRED_T = "Wilcoxon", "paired t"

Terms = list[tuple[float, str, str]]
"""A weighted sum of AUCs: (weight, model, regime)."""


def scores(searches: Sequence[Search]) -> pd.DataFrame:
    """Test AUC for each seed, cohort and assignment. No assignment stands for the whole cohort."""
    rows = [
        (search.model, search.regime, seed, cohort, assignment, figure.metrics.auc, figure.students)
        for search in searches
        for seed, run in enumerate(search.runs)
        for cohort, report in run.cohorts.items()
        for assignment, breakdown in [(None, report.quality), *report.assignments.items()]
        if (figure := breakdown.all_attempts)
    ]
    columns = ["model", "regime", "seed", "cohort", "assignment", "auc", "students"]
    return pd.DataFrame(rows, columns=columns).astype({"auc": float})


def cells(scored: pd.DataFrame) -> pd.DataFrame:
    """AUC averaged over seeds: a row for each (cohort, assignment), a column for each (model,
    regime). A cohort without assignments is one cell."""
    has_parts = scored.groupby("cohort")["assignment"].transform("count") > 0
    parts = scored[scored["assignment"].notna() | ~has_parts].fillna({"assignment": "all"})
    return parts.pivot_table("auc", ["cohort", "assignment"], ["model", "regime"]).dropna()


def claims(table: pd.DataFrame) -> pd.DataFrame:
    """Each claim that the models in `table` allow, tested over its cells."""
    rows = []
    for source, claim, test, terms in _claims():
        if all((model, regime) in table for _, model, regime in terms):
            gains = np.sum([weight * table[model, regime] for weight, model, regime in terms], 0)
            p = p_values(gains)
            rows.append(
                {
                    "source": source,
                    "claim": claim,
                    "difference": gains.mean(),
                    "cells_ahead": int((gains > 0).sum()),
                    "cells_behind": int((gains < 0).sum()),
                    "wilcoxon_p": p[WILCOXON],
                    "paired_t_p": p[PAIRED_T],
                    "test": test,
                    "verdict": verdict(gains.mean(), p[test]),
                }
            )
    return pd.DataFrame(rows)


def p_values(differences: Array) -> dict[str, float]:
    """Two-sided, for paired differences. NaN where there is nothing to test."""
    if len(differences) < 2 or not np.ptp(differences):
        return {WILCOXON: np.nan, PAIRED_T: np.nan}
    return {
        WILCOXON: float(stats.wilcoxon(differences).pvalue),
        PAIRED_T: float(stats.ttest_1samp(differences, 0).pvalue),
    }


def verdict(difference: float, p: float) -> str:
    if not p < LEVEL:
        return "not shown"
    return "holds" if difference > 0 else "reversed"


def cohort_differences(cohorts: Mapping[str, Attempts]) -> pd.DataFrame:
    """Kolmogorov-Smirnov tests between cohorts. Each student is one observation, because a
    student's submissions are not independent."""
    students = {name: _by_student(attempts) for name, attempts in cohorts.items()}
    rows: list[dict[str, Any]] = []
    for first, second in combinations(students, 2):
        for measure in students[first]:
            result = stats.ks_2samp(*(students[n][measure].dropna() for n in (first, second)))
            named = {"first": first, "second": second, "measure": measure}
            rows.append(named | {"statistic": float(result.statistic), "p": float(result.pvalue)})
    frame = pd.DataFrame(rows)
    return frame.assign(bonferroni_p=np.minimum(1, frame["p"] * len(frame)))


def _by_student(attempts: Attempts) -> pd.DataFrame:
    frame, program = attempts.frame, category_codes(attempts.frame, "code")
    lengths = read_programs(attempts.ids("code"), attempts.language).tokens().lengths
    tokens = np.where(program == NONE, np.nan, lengths[program])
    own = frame[["student", "correct"]].assign(tokens=tokens).groupby("student")
    return pd.DataFrame(
        {
            "submissions": own.size(),
            "success rate": own["correct"].mean(),
            "tokens in a program": own["tokens"].mean(),
        }
    )


def _claims() -> Iterator[tuple[str, str, str, Terms]]:
    """(whose claim, its words, its test, the difference that it says is positive)."""

    def ahead(better: str, worse: str, regime: str) -> tuple[str, str, Terms]:
        words = f"{MODELS[better]} beats {MODELS[worse]} ({REGIMES[regime]})"
        return words, WILCOXON, [(1, better, regime), (-1, worse, regime)]

    def gain(model: str, better: str, worse: str, weight: float = 1) -> Terms:
        return [(weight, model, better), (-weight, model, worse)]

    for pair in ("sann-dkt", "code-dkt"), ("srcml-dkt", "sann-dkt"):
        for regime in "alone", "fedavg":
            yield "paper", *ahead(*pair, regime)
    for model in EMBEDDINGS:
        words = f"FedALA beats FedAvg ({MODELS[model]})"
        yield "paper", words, PAIRED_T, gain(model, "fedala", "fedavg")
    gains = [term for model in EMBEDDINGS for term in gain(model, "fedala", "fedavg", 1 / 3)]
    gains += gain("tfidf-dkt", "fedala", "fedavg", -1)
    yield "paper", "FedALA helps embeddings more than TF-IDF", PAIRED_T, gains
    for model in "code-dkt", "sann-dkt":
        yield "paper", *ahead("srcml-dkt", model, "fedala")

    for model, name in MODELS.items():
        words = f"FedAvg beats training alone ({name})"
        yield "premise", words, WILCOXON, gain(model, "fedavg", "alone")
    for model in "tfidf-dkt", *EMBEDDINGS:
        yield "premise", *ahead(model, "dkt", "fedavg")
