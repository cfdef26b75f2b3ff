"""Options that several commands share."""

import functools
import inspect
import json
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from fedtutor_common.settings.run import RunSettings

Command = Callable[..., None]

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model.safetensors file.")]
Out = Annotated[Path | None, typer.Option(help="The folder for the results.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that are in the way.")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings. Flags win over it.")]
MODEL_HELP = (
    "tutor (default), elo, bkt, dkt, simplekt, recommender, tfidf-dkt, code-dkt, sann-dkt, "
    "srcml-dkt, or one that a plug-in adds."
)
Model = Annotated[str | None, typer.Option(help=MODEL_HELP)]
Strategy = Annotated[
    str | None,
    typer.Option(help="How updates combine: fedavg, fedprox, fedavgm, fedadam, or a plug-in's."),
]
Personalize = Annotated[
    str | None,
    typer.Option(help="How each site adapts the model: none, fedala, fedper, finetune or auto."),
]
Rounds = Annotated[int | None, typer.Option(help="The most rounds to train.")]
Seed = Annotated[int | None, typer.Option(help="Decides the first weights and the batches.")]
Parser = Annotated[str | None, typer.Option(help="For srcml-dkt: srcml or tree-sitter.")]
Curriculum = Annotated[
    Path | None, typer.Option(help="A TOML file of skills, prerequisites and questions.")
]
Language = Annotated[
    str | None, typer.Option(help="java, python or c, where the data does not say.")
]
Sites = Annotated[int | None, typer.Option(help="Cut one file into N sites, by student.")]
SiteColumn = Annotated[str | None, typer.Option(help="Cut one file into sites by this column.")]
Split = Annotated[Path | None, typer.Option(help="A CSV of each student's split and site.")]
Folds = Annotated[int | None, typer.Option(min=2, help="Cross-validate by student in K folds.")]
Epsilon = Annotated[
    float | None, typer.Option(help="Give every site this privacy budget, with shared noise.")
]
After = Annotated[
    str | None,
    typer.Option(
        metavar="WHEN",
        help="Predict each answer after this date, or share such as 40%, as a live school would.",
    ),
]

SERVER_FOLDER = Path("fedtutor-server")
ServerFolder = Annotated[
    Path, typer.Option("--dir", envvar="FEDTUTOR_SERVER_DIR", help="The coordinator's folder.")
]
SITE_FOLDER = Path("fedtutor-site")
SiteFolder = Annotated[
    Path, typer.Option("--dir", envvar="FEDTUTOR_SITE_DIR", help="The site's folder.")
]


@dataclass(frozen=True, kw_only=True)
class SettingFlags:
    model: Model = None
    strategy: Strategy = None
    personalize: Personalize = None
    rounds: Rounds = None
    seed: Seed = None
    parser: Parser = None
    config: Config = None

    def load(self, earlier: "RunSettings | None" = None) -> "RunSettings":
        from fedtutor_common.settings.loading import load_settings

        return load_settings(self.config, earlier, **self.as_settings())

    def as_settings(self) -> dict[str, Any]:
        """All but `config`, by the names of the settings."""
        flags = asdict(self)
        del flags["config"]
        return {"tracing": {"parser": flags.pop("parser")}} | flags


def flag_group(parameter: str, build: Callable[..., object]) -> Callable[[Command], Command]:
    """Give a command the keyword-only flags of `build`. It gets their result as `parameter`.

    A flag that the command declares for itself is left to it.
    """

    def decorate(command: Command) -> Command:
        own, offered = (inspect.signature(each).parameters for each in (command, build))
        flags = {name: flag for name, flag in offered.items() if name not in own}
        parameters = [*(own[name] for name in own if name != parameter), *flags.values()]

        @functools.wraps(command)
        def run(**given: Any) -> None:
            built = build(**{name: given.pop(name) for name in flags})
            command(**given, **{parameter: built})

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


with_settings = flag_group("flags", SettingFlags)


def use_one_thread() -> None:
    """For a command that asks a model small questions, on which more threads only wait.

    Call it before torch is imported, which may then never be necessary.
    """
    os.environ["MKL_NUM_THREADS"] = "1"


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))


def new_folder(command: str) -> Path:
    """Where results go without --out. No run overwrites another."""
    return Path("fedtutor-runs", f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
