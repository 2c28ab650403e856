import shutil

import numpy as np
import pandas as pd
import pytest
from folders import ROOT, contents, training_flags
from tensorboardX.proto.event_pb2 import Event

import quatkg
from quatkg import QuatkgError
from quatkg.completion.model import Model, Sizes, register, row_kinds
from quatkg.quaternion import hamilton, inner, normalize, rotate

FIT = ROOT / "tests/fixtures/factorization-3"


def test_exported_embeddings_give_the_models_score_by_label(command, saved_run, tmp_path):
    assert command("export", f"--workdir={saved_run}", f"--output={tmp_path}/new/out")[0] == 0
    folder = tmp_path / "new/out"

    def row(name, label):
        return pd.read_parquet(folder / f"{name}.parquet").loc[label].to_numpy().reshape(4, -1)

    timed = rotate(row("relation", ("visits", False)), normalize(row("rotation", "2024-01-11")))
    query = hamilton(row("entity", "Amber Bay"), timed + np.sin(row("phase", "2024-01-11")))
    expected = quatkg.load(saved_run).strength("Amber Bay", "visits", "Birch Bay")["2024-01-11"]
    assert inner(query, row("entity", "Birch Bay")) == pytest.approx(expected, abs=1e-5)
    with np.load(folder / "arrays.npz") as arrays:
        place = arrays["entity.entity"].tolist().index("Birch Bay")
        np.testing.assert_array_equal(arrays["entity"][place], row("entity", "Birch Bay").ravel())
        assert arrays["relation.reciprocal"].tolist() == [False] * 4 + [True] * 4
        assert arrays["phase.time"][9] == np.datetime64("2024-01-11")


def test_exported_factors_replace_an_earlier_export_and_nothing_else(saved_run, tmp_path):
    (tmp_path / "notes.parquet").write_text("mine")
    quatkg.export(saved_run, tmp_path)
    quatkg.export(FIT, tmp_path)
    factors = quatkg.load(FIT).factors()
    assert {path.stem for path in tmp_path.glob("*.parquet")} == {*factors, "notes"}
    with np.load(tmp_path / "arrays.npz") as arrays:
        for name, table in factors.items():
            saved = pd.read_parquet(tmp_path / f"{name}.parquet")
            assert saved.index.tolist() == table.index.tolist()
            np.testing.assert_array_equal(saved, table)
            np.testing.assert_array_equal(arrays[name], table)
        assert arrays["rows.item"].tolist() == list(factors["rows"].index.get_level_values("item"))


@pytest.mark.parametrize("name", ["items.parquet", "arrays.npz", "export.json"])
def test_an_export_overwrites_no_file_of_the_users(name, tmp_path):
    (tmp_path / name).write_text("[]")
    with pytest.raises(QuatkgError, match=f"would overwrite.*{name}"):
        quatkg.export(FIT, tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"[]"}


def test_tables_are_labelled_by_kind_even_where_sizes_coincide(own_models):
    class Odd(Model):
        def setup(self):
            super().setup()
            self.day, self.other = self.table("day", self.sizes.times), self.table("other", 4)

    kinds = {"entity": "entity", "relation": "relation", "day": "time", "other": "row"}
    assert row_kinds(Odd(Sizes(4, 2, 4), dim=4)) == kinds
    with pytest.raises(QuatkgError, match="has a model called tquate"):
        register("tquate")(Odd)


def test_tensorboard_logs_hold_each_epoch_once(command, tiny_config, saved_run, tmp_path):
    folder = shutil.copytree(saved_run, tmp_path / "run")
    for epochs in (4, 5):
        flags = training_flags(tiny_config(train__epochs=epochs), folder)
        assert command(*flags, "--tensorboard")[0] == 0
    (log,) = (folder / "tensorboard").iterdir()
    records, losses = log.read_bytes(), []
    while records:  # A length, its checksum, an event, and its checksum.
        end = 12 + int.from_bytes(records[:8], "little")
        event, records = Event.FromString(records[12:end]), records[end + 4 :]
        losses += [value.simple_value for value in event.summary.value if value.tag == "loss"]
    assert losses == pytest.approx([line["loss"] for line in quatkg.load(folder).history])
