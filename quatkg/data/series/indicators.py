"""Technical indicators for stock prices, from the `ta` package, with no look-ahead."""

import dataclasses
import hashlib
import importlib.metadata
import importlib.util
import logging
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
import tqdm

from quatkg.data.series.panels import Panel
from quatkg.errors import QuatkgError
from quatkg.system import files

PRICES = ("open", "high", "low", "close", "volume")

_LEFT_OUT = ("volatility_kchi", "volatility_kcli", "trend_psar_down", "trend_psar_down_indicator")
# First rows in which `ta` puts a mean of the whole series, or a zero, in place of a blank.
_WARM_UP = {
    "trend_kst": 44,
    "trend_kst_sig": 52,
    "trend_kst_diff": 52,
    "trend_visual_ichimoku_a": 26,
    "trend_visual_ichimoku_b": 26,
    "trend_adx": 27,
    "trend_adx_pos": 15,
    "trend_adx_neg": 15,
    "volatility_atr": 9,
    "volatility_bbhi": 19,
    "volatility_bbli": 19,
}
_CACHE_FORMAT = 2  # Files of format 1 may hold a stray array from NumPy before 2.2.
_LEAST_ROWS = 30  # `ta` fails on a shorter series.
_log = logging.getLogger(__name__)


def add_indicators(panel: Panel, names: Sequence[str] = ()) -> Panel:
    """The panel with each item's `indicators` as further features. They are cached.

    `names` chooses among them. By default, all are added that some series is long enough for.
    """
    prices = {name: panel.column(j) for name, j in require_prices(panel).items()}
    found = _cached(pd.DataFrame(prices), panel)
    if clashes := set(found) & set(panel.frame):
        raise QuatkgError(
            f"The table already has the indicator {min(clashes)}. Set data.indicators=False."
        )
    names = list(names) or [name for name, column in found.items() if not np.isnan(column).all()]
    added = pd.DataFrame({name: found.pop(name)[panel.place] for name in names}, copy=False)
    frame = pd.concat([panel.frame, added.set_axis(panel.frame.index)], axis=1)
    return _with_indicators(panel, frame, names)


def without_indicators(panel: Panel) -> Panel:
    """The panel that `add_indicators` was given."""
    added = panel.features[len(panel.features) - panel.schema.indicators :]
    return _with_indicators(panel, panel.frame.drop(columns=added), [])


def _with_indicators(panel: Panel, frame: pd.DataFrame, names: list[str]) -> Panel:
    schema, own = panel.schema, len(panel.features) - panel.schema.indicators
    columns = [name for name in schema.columns if name not in schema.features[own:]] + names
    features = schema.features[:own] + names
    schema = dataclasses.replace(schema, columns=columns, features=features, indicators=len(names))
    labels = [*panel.features[:own], *names]
    return dataclasses.replace(panel, frame=frame, schema=schema, features=labels)


def require_prices(panel: Panel) -> dict[str, int]:
    """The number of each of the `PRICES` among the features, if indicators can be computed."""
    by_name = {str(name).lower(): j for j, name in enumerate(panel.features)}
    if missing := [name for name in PRICES if name not in by_name]:
        raise QuatkgError(
            f"Indicators need the features {', '.join(PRICES)}, and there is no {missing[0]}."
            " Add it, or set data.indicators=False."
        )
    if not all(map(importlib.util.find_spec, ("ta", "joblib"))):
        raise QuatkgError(
            "Stock indicators need the `stocks` extra: pip install '.[stocks]' in the clone. Or set"
            " data.indicators=False."
        )
    return {name: by_name[name] for name in PRICES}


def indicators(prices: pd.DataFrame) -> pd.DataFrame:
    """82 float32 indicators for one item's `PRICES`, in time order. None depends on a later row."""
    import ta

    known = prices.astype(float).reset_index(drop=True)
    known = known.reindex(range(max(len(prices), _LEAST_ROWS))).ffill()
    with warnings.catch_warnings(action="ignore"):
        found = ta.add_all_ta_features(known, *PRICES).drop(columns=[*PRICES, *_LEFT_OUT])
    for name, rows in _WARM_UP.items():
        found.loc[: rows - 1, name] = np.nan
    return found.astype(np.float32).replace([np.inf, -np.inf], np.nan).ffill()[: len(prices)]


def _cached(prices: pd.DataFrame, panel: Panel) -> dict[str, np.ndarray]:
    import joblib

    recipe = _CACHE_FORMAT, importlib.metadata.version("ta"), _LEFT_OUT, _WARM_UP
    content = repr(recipe).encode() + panel.lengths.tobytes() + prices.to_numpy().tobytes()
    path = files.cache_folder("indicators") / f"{hashlib.sha256(content).hexdigest()[:32]}.npz"
    if not path.exists():
        _log.info("Computing the indicators once. They are kept in %s.", path.parent)
        ends = np.cumsum(panel.lengths)
        series = (prices[end - rows : end] for rows, end in zip(panel.lengths, ends, strict=True))
        workers = joblib.Parallel(-1 if len(ends) > 20 else 1, return_as="generator")
        parts = workers(map(joblib.delayed(indicators), series))
        names = list(indicators(prices[:1]))
        found = np.empty((len(names), len(prices)), np.float32)
        for end, part in zip(tqdm.tqdm(ends, unit="item"), parts, strict=True):
            found[:, end - len(part) : end] = part.T
        with files.replacing(path, make_folder=True) as file:
            np.savez(file, allow_pickle=False, **dict(zip(map(str, names), found, strict=True)))
    with files.reading(path, "Delete it, and it will be computed again"), np.load(path) as saved:
        return dict(saved)
