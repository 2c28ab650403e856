"""The published data sets, downloaded once and checked against their git blob ids."""

import functools
import hashlib
import logging
import os
import pathlib
from collections.abc import Mapping
from typing import NamedTuple

from quatkg.errors import QuatkgError

_DE_SIMPLE = (
    "https://raw.githubusercontent.com/BorealisAI/de-simple/"
    "b06c5b00b41d29015507c44b5253fc43def3996d/datasets"
)
_log = logging.getLogger(__name__)


class Dataset(NamedTuple):
    """A folder's address, and the git blob id of each file in it."""

    url: str
    files: Mapping[str, str]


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
}


def blob_id(content: bytes) -> str:
    """The id that git gives a file."""
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def fetch(name: str) -> pathlib.Path:
    """The folder that holds a data set, under `$QUATKG_CACHE` or else the user's cache folder."""
    import pooch

    dataset = DATASETS[name]
    folder = pathlib.Path(os.environ.get("QUATKG_CACHE") or pooch.os_cache("quatkg")) / name

    def download(expected: str, url: str, temporary: str, cache: object) -> None:
        _log.info("Downloading %s", url)
        pooch.HTTPDownloader()(url, temporary, cache)
        if blob_id(pathlib.Path(temporary).read_bytes()) != expected:
            raise OSError("the bytes received are not the published file")

    for file, expected in dataset.files.items():
        path = folder / file
        try:
            if path.exists() and blob_id(path.read_bytes()) == expected:
                continue
            # Pooch renames the file into place only once `download` has accepted it.
            checked = functools.partial(download, expected)
            pooch.core.stream_download(f"{dataset.url}/{file}", path, None, checked)
        except OSError as error:
            raise QuatkgError(
                f"Could not download {dataset.url}/{file} ({str(error)[:120]}).\n"
                f"Put {', '.join(dataset.files)} from that address in {folder}, or set data.path"
                " to a folder that holds them."
            ) from error
    return folder
