"""From a settings file, flags and a model's defaults to the settings of a run."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import create_model

from fedtutor_common.errors import InputError
from fedtutor_common.schema import overlay, read_toml
from fedtutor_common.settings.models import Options
from fedtutor_common.settings.plugins import MODELS, STRATEGIES, model_name, strategy_name
from fedtutor_common.settings.run import DEFAULT_MODEL, GeneralSettings, RunSettings

_GENERAL = set(GeneralSettings.model_fields)
_FOR_ANY_VERSION = {
    "model",
    "seed",
    "fraction",
    "min_sites",
    "round_timeout_seconds",
    "secure_aggregation",
    "exact",
    "groups",
}
"""The settings that a run inherits from an older version of its model."""


def load_settings(
    config: Path | None = None, earlier: RunSettings | None = None, /, **flags: Any
) -> RunSettings:
    """A model's defaults, under the file's settings, under the flags that are not None.

    Args:
        config: A TOML file of settings.
        earlier: The settings of a run that this one continues. They replace the defaults.
        flags: Settings by name. A model's options are a dictionary under the name of its table.
            `model` and `strategy` may also be classes.

    Example:
        >>> load_settings(model="dkt", tracing={"hidden_size": 8}).options["hidden_size"]
        8
    """
    given = overlay(read_toml(config) if config else {}, flags)
    if earlier:
        given = overlay(_inherited(earlier, given.get("strategy", earlier.strategy)), given)
    name = str(model_name(given.get("model", DEFAULT_MODEL)))
    spec = MODELS[name]
    usual = spec.defaults.get("strategy", GeneralSettings.model_fields["strategy"].default)
    strategy = str(strategy_name(given.get("strategy", usual)))
    defaults = dict(spec.defaults)
    if strategy != usual or "server_learning_rate" not in defaults:
        # A server rate means nothing outside the strategy that it was chosen for.
        defaults["server_learning_rate"] = STRATEGIES[strategy].default_rate

    # One file may hold the options of several models. All are checked, and one's are kept.
    tables = {MODELS[n].options_table: MODELS[n].options for n in (*MODELS.built_in, name)}
    tables[strategy] = STRATEGIES[strategy].Options
    stated = overlay(defaults, given) | {"model": name, "strategy": strategy}
    source = f"Settings ({config})" if config else "Settings"
    checked = _with_tables(*tables.items()).checked(stated, source).model_dump(mode="json")
    return RunSettings(
        **{key: checked[key] for key in _GENERAL},
        model_version=spec.version,
        options=checked[spec.options_table],
        strategy_options=checked[strategy],
    )


def load_each_model(config: Path | None = None, /, **flags: Any) -> list[RunSettings]:
    """Like `load_settings`, but `model` may be a list. Returns settings for each distinct model."""
    given = overlay(read_toml(config) if config else {}, flags)
    if not isinstance(given.get("model"), list | tuple):
        return [load_settings(config, **flags)]
    tables = {name: MODELS[name].options_table for name in map(model_name, given["model"])}
    if not tables:
        raise InputError("The list of models is empty; name at least one.")
    general = {key: value for key, value in given.items() if key not in tables.values()}
    return [
        load_settings(**general | {"model": name, table: given.get(table)})
        for name, table in tables.items()
    ]


def as_keywords(settings: RunSettings) -> dict[str, Any]:
    """The keywords from which `load_settings` makes the same settings again."""
    tables = {
        MODELS[settings.model].options_table: settings.options,
        settings.strategy: settings.strategy_options,
    }
    return settings.model_dump(include=_GENERAL) | tables


def from_format_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings of format 1 had a table of options for every model, and no version."""
    own = stored[MODELS[stored["model"]].options_table]
    general = {key: value for key, value in stored.items() if not isinstance(value, dict)}
    return general | {"model_version": 1, "options": own}


def _inherited(earlier: RunSettings, strategy: object) -> dict[str, Any]:
    if earlier.model_version != MODELS[earlier.model].version:
        return earlier.model_dump(include=_FOR_ANY_VERSION)
    inherited = as_keywords(earlier) | {"pretrain_rounds": 0}
    if strategy != earlier.strategy:
        del inherited["server_learning_rate"], inherited[earlier.strategy]
    return inherited


@cache
def _with_tables(*tables: tuple[str, type[Options]]) -> type[GeneralSettings]:
    fields: dict[str, Any] = {table: (options, options()) for table, options in tables}
    return create_model("Settings", __base__=GeneralSettings, **fields)
