import pytest

from fedtutor_common.errors import InputError
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import MODELS
from fedtutor_common.settings.run import RunSettings


def test_flags_win_over_the_file_and_the_file_over_the_models_defaults(tmp_path):
    config = tmp_path / "run.toml"
    config.write_text('\ufeffmodel = "recommender"\r\nrounds = 7\r\nseed = 1\r\n', newline="")
    settings = load_settings(config, seed=2, rounds=None)
    assert (settings.model, settings.rounds, settings.seed) == ("recommender", 7, 2)
    assert settings.batch_size == MODELS["recommender"].defaults["batch_size"]


@pytest.mark.parametrize("model", MODELS.built_in)
def test_stored_settings_read_back_unchanged(model):
    settings = load_settings(model=model, strategy="fedadam")
    assert RunSettings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ronuds = 3", "'ronuds'; did you mean 'rounds'"),
        ("[recommender]\nmastery_rat = 0.5", "did you mean 'mastery_rate'"),
        ("rounds = 0", "rounds = 0"),
        ("learning_rate = nan", "learning_rate"),
        ('model = "dtk"', "no model 'dtk'"),
        ('strategy = "fedmean"', "choose from .*fedadam, fedavg"),
        ("rounds = ", "not TOML"),
    ],
)
def test_a_bad_setting_gives_one_line_with_the_cause(tmp_path, text, cause):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        load_settings(tmp_path / "run.toml")
    assert "\n" not in str(caught.value)
