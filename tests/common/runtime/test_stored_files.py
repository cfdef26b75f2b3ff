import os

import numpy as np
import pytest
from safetensors.numpy import save_file

from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue, Skill
from fedtutor_common.protocol.modelfile import ModelFile, ModelInfo
from fedtutor_common.runtime.files import open_database, write_atomically
from fedtutor_common.settings.loading import load_settings


def test_a_model_file_opens_whole(tmp_path):
    catalogue = Catalogue(skills={"b": Skill(name="Bé"), "a": Skill()}, problems={"007": ("a",)})
    info = ModelInfo(run="r", round=3, settings=load_settings(model="dkt"), catalogue=catalogue)
    weights = np.arange(6, dtype=np.float32).reshape(2, 3).T
    ModelFile(info, {"w": weights}, {"n": np.array([2.0**40 + 1])}).save(tmp_path / "m")
    loaded = ModelFile.load(tmp_path / "m")
    assert loaded.info == info
    assert loaded.info.catalogue.skill_index == {"b": 1, "a": 2}
    assert loaded.weights["w"].tolist() == weights.tolist()
    assert loaded.statistics["n"].tolist() == [2**40 + 1]


def test_other_files_are_refused_with_the_cause(tmp_path):
    save_file({"w": np.zeros(1)}, tmp_path / "foreign")
    save_file({"w": np.zeros(1)}, tmp_path / "newer", {"fedtutor_format": "99"})
    (tmp_path / "text").write_text("student,correct")
    causes = {"foreign": "not a fedtutor", "text": "damaged", "newer": "upgrade", "no": "no model"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            ModelFile.load(tmp_path / name)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "file", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"old")]


def test_a_database_migrates_forwards_only(tmp_path):
    first = ["CREATE TABLE t (a)", "INSERT INTO t VALUES (1)"]
    second = ["ALTER TABLE t ADD COLUMN b DEFAULT 2"]
    open_database(tmp_path / "db", [first]).close()
    assert open_database(tmp_path / "db", [first, second]).execute(
        "SELECT * FROM t"
    ).fetchall() == [(1, 2)]
    with pytest.raises(InputError, match="upgrade"):
        open_database(tmp_path / "db", [first])
