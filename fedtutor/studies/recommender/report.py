"""The paper's Tables 4 to 6 and Figures 4 to 6, beside what they leave out."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedtutor.reporting.plots import COLOURS, GREY
from fedtutor.studies.recommender.protocol import STATISTICS
from fedtutor.studies.recommender.study import Study
from fedtutor.studies.reporting import Report, Section, plotted, records

PUBLISHED_COHORT = 1365, 107
PUBLISHED_XGBOOST = {"accuracy": 0.7702, "precision": 0.7919, "recall": 0.8686, "f1": 0.8285}
PUBLISHED_RANKS = (
    "user_mean_correct",
    "skill_mean_correct",
    "user_interaction_count",
    "user_id",
    "skill_id",
)
PUBLISHED_STRATEGIES = pd.DataFrame(
    [
        ("fedavg", 0.7584, 70, 0.7249, 0.0249),
        ("fedprox-0.1", 0.7526, 89, 0.7226, 0.0242),
        ("fedprox-0.5", 0.7628, 88, 0.7238, 0.0205),
        ("fedprox-1.0", 0.7555, 80, 0.7280, 0.0152),
    ],
    columns=["strategy", "best_f1", "best_round", "mean_f1", "std_f1"],
).astype({"best_round": "Int64"})
HEADLINE = "fedprox-0.5"
LABELS = {"accuracy": "Accuracy", "precision": "Precision", "recall": "Recall", "f1": "F1"}


def as_json(study: Study) -> dict[str, Any]:
    return {
        "students": study.cohort.students,
        "skills": len(study.cohort.catalogue.skills),
        "pairs": len(study.cohort.labels),
        "results": study.results,
        "leak_free": study.leak_free,
        "strategies": {row.pop("strategy"): row for row in records(_strategies(study))},
        "feature_importance": study.importance,
    }


def report(study: Study) -> Report:
    boosting, federated = pd.DataFrame(study.boosting), pd.DataFrame(study.federated)
    leaky, sound = (_frame(rows) for rows in (study.results, study.leak_free))
    strategies = _strategies(study)
    importance = pd.Series(study.importance).sort_values(ascending=False)
    sections = [
        Section(
            "Side by side",
            "The paper scores XGBoost by one F1 over all test pairs (pooled), and the federated "
            "runs by a mean of each student's own F1. Its features are averages that include the "
            "answers being predicted, and it picks the best round on the test pairs. The leak-free "
            "rerun takes features from training pairs alone and picks nothing on test pairs.\n"
            "The row fedtutor is our recipe for the same network and clients: standardised "
            "features, student embeddings held at zero, FedAdam, and every client in every round. "
            "The row fedtutor-tenth samples clients as the paper does. Validation pairs choose "
            "their round. On the paper's features, fedavg and fedprox use its split within each "
            "student; every other figure is on XGBoost's test pairs.",
            _side_by_side(leaky, sound),
            plotted(2.9, lambda figure: _draw_results(figure, leaky, sound)),
        ),
        Section(
            "Table 4 and Figure 4: pooled XGBoost",
            f"Test metrics after each boosting round. F1 peaks in round "
            f"{study.results['xgboost']['round']}; in the paper, in round 24.",
            pd.DataFrame(
                [
                    (LABELS[name], study.results["xgboost"][name], published)
                    for name, published in PUBLISHED_XGBOOST.items()
                ],
                columns=["At the peak", "Here", "Paper"],
            ),
            plotted(3.2, lambda figure: _draw_boosting(figure, boosting)),
        ),
        Section(
            "Table 5: feature importance",
            "Each input's mean gain in XGBoost's splits, as a share of all.",
            pd.DataFrame(
                [
                    (name, gain, 1 + PUBLISHED_RANKS.index(str(name)))
                    for name, gain in importance.items()
                ],
                columns=["Input", "Importance", "Rank in the paper"],
            ),
        ),
        Section(
            "Figure 5: FedProx at \u03bc = 0.5",
            "The paper's statistic: a mean over a fresh fifth of the students in each round. The "
            "grey line is the constant guess on the same students. Where the two coincide, the "
            "curve shows who was sampled and not what was learned.",
            plot=plotted(4.6, lambda figure: _draw_convergence(figure, federated)),
        ),
        Section(
            "Table 6 and Figure 6: strategies",
            "The paper's F1 over all rounds, with the published figure in the next column. Pooled "
            "AUC, on the right of the figure, shows how well each model ranks the pairs.",
            _beside_published(strategies),
            plotted(3.4, lambda figure: _draw_strategies(figure, federated)),
        ),
    ]
    numbers = {
        "results": leaky.reset_index(),
        "leak-free": sound.reset_index(),
        "strategies": strategies,
        "federated-rounds": federated,
        "boosting-rounds": boosting[["round", *boosting.columns.drop("round")]],
        "feature-importance": importance.rename_axis("input").reset_index(name="importance"),
    }
    return Report("The federated recommender, reproduced", _summary(study), sections, numbers)


def _summary(study: Study) -> str:
    cohort = study.cohort
    size = cohort.students, len(cohort.catalogue.skills)
    same = "as in the paper" if size == PUBLISHED_COHORT else "where the paper has 1,365 and 107"
    return (
        f"{size[0]:,} students and {size[1]:,} skills, {same}. They make {len(cohort.labels):,} "
        f"(student, skill) pairs, {cohort.labels.mean():.1%} of them successes. Each student is a "
        f"client; {study.rounds} rounds, seed {study.seed}. {study.note}"
    ).strip()


def _frame(rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    return frame.astype({"round": "Int64", "auc": float})


def _strategies(study: Study) -> pd.DataFrame:
    """Table 6."""
    f1 = pd.DataFrame(study.federated).set_index("round").groupby("strategy", sort=False)["f1"]
    return f1.agg(best_f1="max", best_round="idxmax", mean_f1="mean", std_f1="std").reset_index()


def _side_by_side(leaky: pd.DataFrame, sound: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Student-mean F1": leaky["student_mean_f1"],
        "Pooled F1": leaky["f1"],
        "Pooled AUC": leaky["auc"],
        "Leak-free F1": sound["f1"],
        "Leak-free AUC": sound["auc"],
    }
    return pd.DataFrame(columns).rename_axis("Model").reset_index()


def _beside_published(strategies: pd.DataFrame) -> pd.DataFrame:
    both = strategies.merge(PUBLISHED_STRATEGIES, "left", "strategy", suffixes=("", "_paper"))
    names = {"best_f1": "Best F1", "best_round": "Best round", "mean_f1": "Mean F1", "std_f1": "SD"}
    columns = {"Strategy": both["strategy"]}
    for key, name in names.items():
        columns |= {name: both[key], f"{name}, paper": both[f"{key}_paper"]}
    return pd.DataFrame(columns)


def _draw_results(figure: Figure, leaky: pd.DataFrame, sound: pd.DataFrame) -> None:
    panels = {"student_mean_f1": "Student-mean F1", "f1": "Pooled F1", "auc": "Pooled AUC"}
    for axes, (key, title) in zip(figure.subplots(1, 3, sharey=True), panels.items(), strict=True):
        axes.axvline(leaky.loc["constant", key], color=GREY, linewidth=0.8, linestyle=":")
        axes.plot(leaky[key], leaky.index, "o", label="The paper's features")
        axes.plot(sound[key], sound.index, "D", fillstyle="none", label="Leak-free")
        axes.set(title=title, ylim=(len(leaky) - 0.5, -0.5))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)


def _draw_boosting(figure: Figure, boosting: pd.DataFrame) -> None:
    axes = figure.subplots()
    for name in STATISTICS:
        axes.plot(boosting["round"], boosting[name], label=LABELS[name])
    _by_round(axes, xlabel="Boosting round", ylabel="Pooled over test pairs")
    axes.legend(ncols=4, loc="upper right")


def _draw_convergence(figure: Figure, federated: pd.DataFrame) -> None:
    curves = federated.set_index("round").groupby("strategy")
    for axes, name in zip(figure.subplots(2, 2, sharex=True).flat, STATISTICS, strict=True):
        axes.plot(curves.get_group("constant")[name], color="#c4c8cf", lw=3, label="constant")
        axes.plot(curves.get_group(HEADLINE)[name], label=HEADLINE)
        axes.set_title(LABELS[name])
    for axes in figure.axes[2:]:
        _by_round(axes)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)


def _draw_strategies(figure: Figure, federated: pd.DataFrame) -> None:
    curves = federated.set_index("round").groupby("strategy")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    for place, name in enumerate(PUBLISHED_STRATEGIES["strategy"]):
        curve, style = curves.get_group(name), "--" if name == "fedavg" else "-"
        right.plot(curve["pooled_auc"].astype(float), style, color=COLOURS[place], label=name)
        if name in ("fedavg", HEADLINE):
            f1 = curve["f1"]
            left.plot(f1, style, color=COLOURS[place], zorder=3 - place)
            left.plot(f1.idxmax(), f1.max(), "o", color=COLOURS[place], fillstyle="none")
            left.annotate(
                f"{name}: {f1.max():.4f}",
                (f1.idxmax(), f1.max()),
                xytext=(0, 7 + 6 * place),
                textcoords="offset points",
                color=COLOURS[place],
                ha="center",
            )
    _by_round(left, ylabel="Student-mean F1")
    left.margins(y=0.15)
    _by_round(right, ylabel="Pooled AUC")
    figure.legend(loc="outside lower center", ncols=4)


def _by_round(axes: Axes, *, xlabel: str = "Round", ylabel: str = "") -> None:
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.locator_params("x", integer=True)
