"""What the manual names exists, and the defaults that it states are the product's."""

import json
import re
import subprocess
import sys
import tomllib
from importlib.util import find_spec

import pytest
import typer
from typer.testing import CliRunner

from fedtutor import cli
from fedtutor_client.folder import SiteConfig
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import MODELS
from tests.support.manual import PAGES, ROOT, blocks

pages = pytest.mark.parametrize("page", PAGES)


def code_in(page):
    lines = "\n".join(blocks(page)).replace("\\\n", "").splitlines()
    spans = re.findall(r"(?<!`)`([^`\n]+)`", PAGES[page].read_text())
    return [line.partition(" #")[0] for line in lines + spans]


@pages
def test_commands_and_options_exist(page):
    program = typer.main.get_command(cli.build())
    for line in code_in(page):
        for target in re.findall(r"^make ([a-z-]+)", line):
            assert f"\n{target}:" in (ROOT / "Makefile").read_text(), line
        for module in re.findall(r"python -m (\S+)", line):
            assert find_spec(module), line
        if found := re.search(r"(?:^| )fedtutor (.+)", line):
            command, words = program, found[1].split()
            while words and hasattr(command, "commands") and words[0] != "--help":
                command = command.commands[words.pop(0)]
            known = {"--help", *(name for each in command.params for name in each.opts)}
            assert set(re.findall(r"--[a-z-]+", found[1])) <= known, line


def test_help_explains_the_arguments_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "fedtutor", "simulate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert re.search(r"DATA... +One export .* \[required\]", done.stdout)
    imported = {line.split()[-1].partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "pandas", "flwr", "numpy"}


@pytest.mark.parametrize("group", ["", "data", "reproduce", "run", "server", "site"])
def test_a_list_of_commands_cuts_no_description_short(group):
    said = CliRunner().invoke(cli.build(), [*group.split(), "--help"]).output
    assert "..." not in said.split("Commands:")[1]


@pages
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", path.read_text())
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, target


def test_the_sample_files_load():
    kinds = {"joining.md": SiteConfig, "teaching.md": Catalogue}
    loaded = {p: kinds[p].checked(tomllib.loads(blocks(p, "toml")[0]), p) for p in kinds}
    settings = load_settings(**tomllib.loads(blocks("models.md", "toml")[0]))
    assert settings.options["hidden_size"] == 128
    assert loaded["joining.md"].read.columns == {"student": "Pupil"}
    assert loaded["teaching.md"].skills["divide"].prerequisites == ("multiply",)


@pytest.mark.parametrize(("column", "model"), [(0, "tutor"), (1, "dkt"), (2, "recommender")])
def test_every_setting_is_listed_with_its_default(column, model):
    text = PAGES["models.md"].read_text().split("## Settings")[1]
    rows = re.findall(r"(?m)^\| `(\w+)` \| (\S+) \| (\S+) \| (\S+) \|", text)
    stated = {name: json.loads(values[column]) for name, *values in rows}
    tables = dict(re.findall(r"(?m)^\| `\[(\w+)\]` \|(.+)", text))
    cells = re.findall(r"`(.+?)`", tables[MODELS[model].options_table])
    stated["options"] = tomllib.loads("\n".join(cells))
    elsewhere = {"model", "strategy", "personalize", "fraction", "min_sites"}
    elsewhere |= {"round_timeout_seconds", "model_version", "strategy_options", "groups"}
    assert stated == load_settings(model=model).model_dump(exclude=elsewhere)
