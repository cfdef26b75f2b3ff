import pytest

from tests.support.commands import run
from tests.support.serving import few
from tests.support.tutoring import site_folder


@pytest.mark.parametrize("command", ["token", "lti", "follow"])
def test_an_empty_list_says_so_and_gives_a_script_no_line(tmp_path, command):
    result = run("site", command, "--dir", site_folder(tmp_path, few()))
    assert "yet. Give a NAME" in result.stderr and not result.stdout


def test_a_list_with_a_token_is_only_the_list(tmp_path):
    folder = site_folder(tmp_path, few())
    run("site", "token", "moodle", "--platform", "--dir", folder)
    assert run("site", "token", "--dir", folder).output == "moodle: platform\n"
