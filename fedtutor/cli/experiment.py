"""The arguments that `simulate` and `compare` share, on their way to the Python API."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedtutor.cli import options
from fedtutor.cli.reading import with_read_options

if TYPE_CHECKING:
    from fedtutor_client.data.options import ReadOptions

Data = Annotated[list[Path], typer.Argument(help="One export for each site, or one to cut up.")]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    curriculum: options.Curriculum = None
    sites: options.Sites = None
    site_column: options.SiteColumn = None
    split: options.Split = None
    folds: options.Folds = None
    after: options.After = None
    sync: Annotated[bool, typer.Option(help="With --after, sync each night of the replay.")] = True
    epsilon: options.Epsilon = None
    out: options.Out = None
    force: options.Force = False

    def keywords(
        self, command: str, flags: options.SettingFlags, reading: "ReadOptions", **more: Any
    ) -> dict[str, Any]:
        """The keywords for `api.simulate` or `api.compare`.

        It checks the settings. Call it before importing the API, so that a misspelt setting is
        reported without waiting for torch.
        """
        from fedtutor_common.settings.loading import load_each_model

        settings = flags.as_settings() | more
        load_each_model(flags.config, **settings)
        own = {"out": self.out or options.new_folder(command), "progress": True}
        return (
            asdict(self) | own | {"read": reading.model_dump(), "config": flags.config} | settings
        )


def with_experiment(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags behind its parameters `experiment`, `flags` and `reading`."""
    grouped = options.flag_group("experiment", Experiment)(command)
    return with_read_options(options.with_settings(grouped))
