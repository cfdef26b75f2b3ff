import pytest

from fedtutor_client.privacy.policy import Policy
from fedtutor_common.errors import InputError, SiteError
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import MODELS, Registry


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A package whose code fails the test if it is ever imported."""
    monkeypatch.syspath_prepend(tmp_path)

    def install(package, name):
        info = tmp_path / f"{package}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[fedtutor.models]\n{name} = {package}:SPEC\n")
        (tmp_path / f"{package}.py").write_text("raise AssertionError('it was imported')")
        return Registry("model", "fedtutor.models")

    return install


def test_no_package_replaces_a_built_in_model(install):
    assert install("impostor", "tutor")["tutor"] is MODELS["tutor"]


def test_two_packages_with_one_name_are_an_error(install):
    install("one", "mine")
    with pytest.raises(InputError, match="both have a model 'mine'"):
        install("other", "mine")["mine"]


def test_the_default_policy_refuses_a_plug_in_without_importing_it(install, monkeypatch):
    models = install("stranger", "theirs")
    monkeypatch.setattr("fedtutor_client.privacy.policy.MODELS", models)
    assert "theirs" in models.names and "theirs" not in models.built_in
    with pytest.raises(SiteError, match="add it to `models`"):
        Policy().admit(load_settings().changed(model="theirs"))
