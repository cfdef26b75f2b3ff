"""Options that several commands share."""

import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from fedtutor_common.settings import RunSettings

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
Out = Annotated[Path | None, typer.Option(help="The folder for the results.")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings. Flags win over it.")]
Model = Annotated[
    str | None,
    typer.Option(
        help="tutor (default), recommender, dkt, tfidf-dkt, code-dkt, sann-dkt or srcml-dkt."
    ),
]
Strategy = Annotated[str | None, typer.Option(help="fedavg, fedprox, fedavgm or fedadam.")]
Personalize = Annotated[str | None, typer.Option(help="none, fedala, fedper, finetune or auto.")]
Rounds = Annotated[int | None, typer.Option(help="The most rounds to train.")]
Seed = Annotated[int | None, typer.Option(help="Decides the first weights and the batches.")]
Parser = Annotated[str | None, typer.Option(help="For srcml-dkt: srcml or tree-sitter.")]
Curriculum = Annotated[
    Path | None, typer.Option(help="A TOML file of skills, prerequisites and problems.")
]
Language = Annotated[
    str | None, typer.Option(help="java, python or c, where the data does not say.")
]
Sites = Annotated[int | None, typer.Option(help="Cut one file into N sites, by student.")]
SiteColumn = Annotated[str | None, typer.Option(help="Cut one file into sites by this column.")]
Split = Annotated[Path | None, typer.Option(help="A CSV of each student's split and site.")]
Folds = Annotated[int | None, typer.Option(min=2, help="Cross-validate by student in K folds.")]

SERVER_FOLDER = Path("fedtutor-server")
ServerFolder = Annotated[
    Path, typer.Option("--dir", envvar="FEDTUTOR_SERVER_DIR", help="The coordinator's folder.")
]
SITE_FOLDER = Path("fedtutor-site")
SiteFolder = Annotated[
    Path, typer.Option("--dir", envvar="FEDTUTOR_SITE_DIR", help="The site's folder.")
]


def settings_from(config: Path | None, *, parser: str | None = None, **flags: Any) -> "RunSettings":
    from fedtutor_common.settings import load_settings

    return load_settings(config, tracing={"parser": parser}, **flags)


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))


def new_folder(command: str) -> Path:
    """Where results go without --out. No run overwrites another."""
    return Path("fedtutor-runs", f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
