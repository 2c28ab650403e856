"""Synthetic series with planted factors, and a graph that tells of them, of any size."""

import numpy as np
import pandas as pd

_SECTORS = ("Energy", "Finance", "Health", "Retail", "Software", "Transport")
_REGIONS = ("North", "South", "East", "West")
_RANK = 4
_MEMORY = 0.9


def synthetic_stocks(
    items: int = 60, days: int = 300, features: int = 12, blanks: float = 0.05, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Daily signals of invented companies, and their links.

    Four factors that drift from day to day drive the signals. How strongly each acts on a company
    depends on its sector, and not on its region.

    Args:
        items: How many companies.
        days: The longest series. A company starts on any day of the first half.
        features: How many signals.
        blanks: The share of cells left empty.
        seed: Decides everything.

    Returns:
        A table of `ticker`, `date` and signals, and a graph of `head`, `relation` and `tail`.
    """
    rng = np.random.default_rng(seed)
    sector, region = (rng.integers(len(names), size=items) for names in (_SECTORS, _REGIONS))
    s = rng.uniform(0.2, 1.5, (len(_SECTORS), _RANK))[sector] * rng.normal(1, 0.05, (items, _RANK))
    u = rng.normal(size=(days, items, _RANK))
    for t in range(1, days):
        u[t] = _MEMORY * u[t - 1] + (1 - _MEMORY**2) ** 0.5 * u[t]
    item, day = np.nonzero(np.arange(days) >= rng.integers(days // 2 + 1, size=(items, 1)))
    us = u[day, item] * s[item]

    tickers = np.array([f"SYN{k:0{len(str(items))}}" for k in range(items)], object)
    table = {"ticker": tickers[item], "date": np.datetime64("2024-01-01") + day.astype("m8[D]")}
    for j, loading in enumerate(rng.normal(size=(features, _RANK))):
        signal = us @ loading + rng.normal(0, 0.3, len(us))
        values = (rng.uniform(20, 200, items)[item] * (1 + signal / 30)).round(3)
        table[f"signal_{j + 1}"] = np.where(rng.random(len(us)) < blanks, np.nan, values)
    links = {
        "head": np.r_[np.take(_SECTORS, sector), np.take(_REGIONS, region)],
        "relation": np.repeat(["sector of", "region of"], items),
        "tail": np.tile(tickers, 2),
    }
    return pd.DataFrame(table, copy=False), pd.DataFrame(links)
