import gzip

import pytest

import quatkg
from quatkg.data.sources import downloads

pytestmark = [pytest.mark.real_data, pytest.mark.slow]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("icews14", [7128, 230, 365, 72_826, 8941, 8963]),
        ("icews05-15", [10_488, 251, 4017, 368_962, 46_275, 46_092]),
    ],
)
def test_icews_has_its_published_sizes_and_blob_ids(data_folder, name, counts):
    graph = quatkg.load_facts(data_folder / name)
    assert list(graph.summary().values())[:6] == counts
    assert 'Nicholas "Nick" Xenophon' in graph.entities
    for file, expected in downloads.DATASETS[name].files.items():
        (path,) = (data_folder / name).glob(f"{file}*")
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert downloads.blob_id(content) == expected


@pytest.mark.parametrize(
    ("name", "path", "least"),
    [
        ("icews14", "icews14", 0.2),
        ("icews05-15", "icews05-15", 0.2),
        ("gdelt", "gdelt-sample/facts.txt", 0.1),
    ],
)
def test_one_small_epoch_learns(data_folder, name, path, least):
    config = quatkg.load_config(name, {"model.dim": 64, "train.epochs": 1, "rerank.candidates": 4})
    run = quatkg.train(config, data_folder / path)
    assert run.metrics["test"]["mrr"] > least


@pytest.mark.parametrize(
    ("name", "counts", "entity"),
    [
        ("icews14", [7128, 230, 74_845, 8514, 7371], "Citizen_(Nigeria)"),
        ("icews18", [23_033, 256, 373_018, 45_995, 49_545], "North Korea"),
        ("yago", [10_623, 10, 161_540, 19_523, 20_026], "<Getafe_CF>"),
    ],
)
def test_forecasting_folders_are_read_as_published(data_folder, name, counts, entity):
    graph = quatkg.load_facts(data_folder / "forecast" / name)
    assert [*graph.sizes[:2], *map(len, graph.splits.values())] == counts
    assert entity in graph.entities and graph.is_split_by_time()
