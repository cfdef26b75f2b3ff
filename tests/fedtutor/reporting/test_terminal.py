import subprocess
import sys

from fedtutor.reporting.progress import RoundDisplay
from fedtutor_common.errors import Fault
from fedtutor_server.training.results import Round, SiteRound


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "fedtutor", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "pandas", "flwr", "numpy"}
    assert "demo" in done.stdout


def shown(capsys):
    sites = {"a": SiteRound(), "[red]b": SiteRound(fault=Fault.NO_REPLY)}
    with RoundDisplay("dkt", 9) as display:
        display.round(Round(number=4, ended_at=0, seconds=1.5, masking_seconds=0, sites=sites))
    return capsys.readouterr().err


def test_piped_progress_is_plain_lines(capsys):
    line = "dkt: round 4/9, 1.50 s, 1 of 2 sites; [red]b did not answer before the deadline\n"
    assert shown(capsys) == line


def test_a_terminal_gets_a_live_bar(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    output = shown(capsys)
    assert "━" in output
    assert "[red]b did not answer" in output
