import json
from contextlib import chdir

import pytest
from typer.testing import CliRunner

from fedtutor.cli.server import app
from fedtutor_common.errors import InputError
from fedtutor_server.admin.membership import MemberStore


def server(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


@pytest.fixture
def members(tmp_path):
    with chdir(tmp_path):
        server("init", "127.0.0.1")
        yield MemberStore(tmp_path / "fedtutor-server")


def invited(folder):
    return {path.name: json.loads(path.read_text())["name"] for path in folder.glob("*.invitation")}


@pytest.mark.parametrize("found", ["notes", "another school's", "another federation's"])
def test_an_invitation_replaces_no_other_file_and_the_earlier_one_stays_good(
    found, members, tmp_path
):
    server("invite", "north")
    if found == "notes":
        (tmp_path / "taken").write_text("Ring the head of North on Monday.")
    elif found == "another school's":
        server("invite", "south", "--out", "taken")
    else:
        server("init", "127.0.0.1", "--dir", "other")
        server("invite", "north", "--out", "taken", "--dir", "other")
    before = (tmp_path / "taken").read_bytes(), members.site("north")
    with pytest.raises(InputError, match="taken exists; choose another --out, or add --force"):
        server("invite", "north", "--out", "taken")
    with pytest.raises(OSError):
        server("invite", "north", "--out", "taken/below")
    assert ((tmp_path / "taken").read_bytes(), members.site("north")) == before

    server("invite", "north", "--out", "taken", "--force")
    assert (tmp_path / "taken").read_bytes() != before[0]


def test_inviting_a_school_again_replaces_its_own_file(members, tmp_path):
    server("invite", "north")
    first = (tmp_path / "north.invitation").read_text()
    server("invite", "north")
    assert (tmp_path / "north.invitation").read_text() != first


def test_schools_with_like_names_get_files_of_their_own(members, tmp_path):
    server("invite", "St Mary's")
    said = server("invite", "St. Mary's")
    files = invited(tmp_path)
    assert files.pop("St-Mary-s.invitation") == "St Mary's"
    ((second, name),) = files.items()
    assert name == "St. Mary's" and f"Send {second} to St. Mary's" in said

    (tmp_path / "St-Mary-s.invitation").unlink()  # It has been sent.
    server("invite", "st mary s")
    assert len({file.lower() for file in invited(tmp_path)} - {"st-mary-s.invitation"}) == 2


def test_names_that_differ_only_in_case_are_one_school_in_any_alphabet(members):
    server("invite", "École")
    server("invite", "école")
    assert [site.name for site in members.sites()] == ["École"]


def test_init_replaces_no_key_that_is_already_in_the_folder(tmp_path):
    (tmp_path / "tls").mkdir()
    (tmp_path / "tls" / "server.pem").write_text("the web server's")
    with pytest.raises(InputError, match=r"server\.pem"):
        server("init", "127.0.0.1", "--dir", str(tmp_path))
    assert (tmp_path / "tls" / "server.pem").read_text() == "the web server's"
