"""Where the benchmarks get their data."""

import os
import pathlib

import pandas as pd

import quatkg
from quatkg.data.sources import downloads


def local(name: str) -> pathlib.Path | None:
    """A path under the folder in QUATKG_TEST_DATA, if that is set."""
    folder = os.environ.get("QUATKG_TEST_DATA")
    return pathlib.Path(folder, name) if folder else None


def published(name: str) -> pathlib.Path:
    """A published data set's folder: the local one, or else the download."""
    return local(name) or downloads.fetch(name)


def stocks(name: str = "sp500") -> pathlib.Path:
    """The S&P 500's prices, local or downloaded, or another table under `stocks/`."""
    if name == "sp500":
        return local("stocks/sp500.csv.gz") or downloads.fetch(name) / "all_stocks_5yr.csv"
    return local(f"stocks/{name}") or pathlib.Path(name)


def gdelt_shape() -> pd.DataFrame:
    """Synthetic facts with GDELT's sizes."""
    # Three tails a query leave 1.1 million distinct tail queries in train, as GDELT has.
    return quatkg.synthetic_facts(500, 20, 366, 3_419_607, answers=3)
