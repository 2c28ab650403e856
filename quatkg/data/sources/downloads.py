"""The published data sets, downloaded once and checked against their git blob ids."""

import hashlib
import io
import logging
import pathlib
from collections.abc import Mapping
from typing import NamedTuple

from quatkg.errors import QuatkgError
from quatkg.system import files

_DE_SIMPLE = (
    "https://raw.githubusercontent.com/BorealisAI/de-simple/"
    "b06c5b00b41d29015507c44b5253fc43def3996d/datasets"
)
_KAGGLE_CODE = (
    "https://raw.githubusercontent.com/CNuge/kaggle-code/f1109438d6cfb3ffdaa7d4480437cfbaaedd3236"
)
_KG_CTF = (
    "https://raw.githubusercontent.com/snudatalab/KG-CTF/991a594ab330dc504c0e24c25cb287c441aa6338"
)
_TIMEOUT_SECONDS = 30
_log = logging.getLogger(__name__)


class Dataset(NamedTuple):
    """A folder's address, the git blob id of each file in it, and how to use a copy instead."""

    url: str
    files: Mapping[str, str]
    instead: str = "set data.path to a folder that holds them"


DATASETS = {
    "icews14": Dataset(
        f"{_DE_SIMPLE}/icews14",
        {
            "train.txt": "c11643a07a2dd70c26131a6c660f9c4115fb0f0b",
            "valid.txt": "73d385953f2d813ec19f43fe11341f6974e88a6e",
            "test.txt": "31c99abed9094d6e9d486e4675aeacf3a665cad9",
        },
    ),
    "icews05-15": Dataset(
        f"{_DE_SIMPLE}/icews05-15",
        {
            "train.txt": "f340143afc2c442762a7994abd3fb85d8a09f517",
            "valid.txt": "2fba2999eb0f49ca35a24482664352687174ff99",
            "test.txt": "3d9726df71149888fcb4b65f3b296ba7ac17d37d",
        },
    ),
    "gdelt": Dataset(
        f"{_DE_SIMPLE}/gdelt",
        {
            "train.txt": "61a664bfaa35fca8e32f549281ecdac40bee33b0",
            "valid.txt": "91c61c6874eb75ef5752acf49825a523124f273d",
            "test.txt": "7cf6b2ddccc9f288a43dc9656bd063b08ae289b3",
        },
    ),
    "sp500": Dataset(
        f"{_KAGGLE_CODE}/stock_data",
        {"all_stocks_5yr.csv": "2a1f02e3675ad8bb6f3a8e536e15f601cfe32fbf"},
        "set data.path to that file",
    ),
    "stockkg": Dataset(
        f"{_KG_CTF}/StockKG",
        {
            "COMPentity2id2symbol.csv": "26c4be4edabc5e743765a7e1cee9c01e3c60d62c",
            "entity2id.txt": "742e9604f3f5cf4218b118ecd0be2692c14f1e38",
            "relation2id.txt": "12812207617a1e8a6cec3c9276367a259d724348",
            "relations.txt": "70b749db5695ab74c8c8f582583a18360c1b0d47",
        },
        "set data.graph to a folder that holds them",
    ),
}


def blob_id(content: bytes) -> str:
    """The id that git gives a file."""
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def fetch(name: str) -> pathlib.Path:
    """The folder in the cache that holds a data set."""
    import pooch

    dataset, folder = DATASETS[name], files.cache_folder(name)
    for file, expected in dataset.files.items():
        path, url, content = folder / file, f"{dataset.url}/{file}", io.BytesIO()
        try:
            if path.exists() and blob_id(path.read_bytes()) == expected:
                continue
            _log.info("Downloading %s", url)
            pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, content, None)
            if blob_id(content.getvalue()) != expected:
                raise OSError("the bytes received are not the published file")
        except OSError as error:
            raise QuatkgError(
                f"Could not download {url} ({str(error)[:120]}).\n"
                f"Put {', '.join(dataset.files)} from that address in {folder}, or"
                f" {dataset.instead}."
            ) from error
        with files.replacing(path, make_folder=True) as cached:
            cached.write(content.getvalue())
    return folder
