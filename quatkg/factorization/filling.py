"""The one way from series to their fills: scale, factorize, smooth, blend and floor."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from quatkg.factorization import components, scaling, smoother
from quatkg.factorization.interpolation import interpolate
from quatkg.factorization.packing import positions
from quatkg.factorization.scaling import Scale
from quatkg.factorization.state import State
from quatkg.system.threads import thread_map

Ids = int | Int[np.ndarray, " cells"]

_CELLS_AT_ONCE = 2**20
_FEATURES_AT_ONCE = 16


class Series(NamedTuple):
    """Rows by item and then by time. `values` gives some features, with NaN for blanks."""

    values: Callable[[slice], Float[np.ndarray, "some rows"]]
    features: int
    lengths: Int[np.ndarray, " items"]
    times: np.ndarray


class Fitted(NamedTuple):
    """All that a fit passes on. Only U grows with the rows, and an update does not read it.

    Attributes:
        factors: With the U and Q of the last rows fitted, and the sums of all.
        ranking: The components, with the strongest first.
        scale: Of every series.
        last: Each item's last row, filled.
        latest: That row's time.
        moments: The autoregression's. None without it.
        trust: The share of the smoother in a fill. The rest is interpolation.
    """

    factors: State
    ranking: Int[np.ndarray, " rank"]
    scale: Scale
    last: Float[np.ndarray, "features items"]
    latest: np.ndarray
    moments: smoother.Moments | None
    trust: float


class Fills(NamedTuple):
    """Estimates of the blanks.

    Attributes:
        z: As z-scores, under what each adds to a metric's name: "", `_factors` or `_interpolation`.
        cells: Their flat places in an array of features by rows.
        lengths: Each item's rows, other than a last earlier row that leads them in that array.
        led: Whether it has such a row.
        scale: Of every series.
        floors: The least value that the whole method gives each feature.
    """

    z: dict[str, Float[np.ndarray, " blanks"]]
    cells: Int[np.ndarray, " blanks"]
    lengths: Int[np.ndarray, " items"]
    led: np.ndarray
    scale: Scale
    floors: Float[np.ndarray, " features"]

    def locate(self, feature: Ids, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items of some blanks, and their places in `z`."""
        ends, leading = np.cumsum(self.lengths), np.cumsum(self.led)
        item = ends.searchsorted(row, "right")
        cell = feature * (ends[-1] + leading[-1]) + row + leading[item]
        return item, self.cells.searchsorted(cell)

    def at(self, feature: Ids, row: np.ndarray, kind: str = "") -> np.ndarray:
        """The estimates of some blanks, in the data's own units."""
        item, place = self.locate(feature, row)
        mean, deviation = self.scale.mean[feature, item], self.scale.deviation[feature, item]
        found = mean + deviation * self.z[kind][place]
        return found if kind else np.maximum(found, self.floors[feature])

    def trusting(self, trust: float) -> "Fills":
        """The fills that lie a share `trust` of the way from interpolation's to these."""
        line = self.z["_interpolation"]
        return self._replace(z=self.z | {"": line + np.float32(trust) * (self.z[""] - line)})

    def best_trust(self, feature: Ids, row: np.ndarray, truth: np.ndarray) -> float:
        """`choose_trust`, on blanks whose true values are known."""
        item, place = self.locate(feature, row)
        z = (truth - self.scale.mean[feature, item]) / self.scale.unit[feature, item]
        place = place[~np.isnan(z)]
        return choose_trust(self.z[""][place], self.z["_interpolation"][place], z[~np.isnan(z)])


def fill(
    series: Series,
    factorize: Callable[[np.ndarray], State] | None,
    smooth: bool = True,
    trust: float = 1.0,
    earlier: Fitted | None = None,
    decay: float | None = None,
) -> tuple[Fills, Fitted | None]:
    """Fills the blanks of a fit, of new items or of new rows. It changes none of its arguments.

    Args:
        series: The rows.
        factorize: From their z-scores to the factors. Without it, blanks are only interpolated.
        smooth: Whether to use the smoother.
        trust: Its share in a fill.
        earlier: A fit of other items, which lends them its autoregression and typical scales.
        decay: If given, the rows continue `earlier`'s own items, and its moments fade by this.
    """
    before, lengths = None if decay is None else earlier, series.lengths
    z, scale, last = _standardize(series, before)
    typical = earlier.scale if earlier and not before else scale
    floors = scaling.floors(scale, typical) if smooth and factorize else np.full(len(z), -np.inf)
    scale, factors = scaling.borrow(scale, typical), factorize and factorize(z)

    u, times, led = factors.u if factors else z[:0], series.times, np.zeros(len(lengths), bool)
    if before:  # Each item's last earlier row leads its new ones.
        led = before.scale.seen.any(0) & (lengths > 0)
        # Where a series had no value yet, its last fill was borrowed from others and means nothing.
        first = np.where(before.scale.seen > 0, (before.last - scale.mean) / scale.unit, np.nan)
        starts = (np.cumsum(lengths) - lengths)[led]
        z, u = np.insert(z, starts, first[:, led], axis=1), np.insert(u, starts, 0, axis=1)
        times = np.insert(times, starts, before.latest[led])
    spans, cells = lengths + led, np.flatnonzero(np.isnan(z))
    lines = thread_map(lambda column: interpolate(column, spans), z)
    line = np.concatenate([values for values, _ in lines])
    fills = Fills({"": line, "_interpolation": line}, cells, lengths, led, scale, floors)
    if not factors:
        return fills, None
    model, moments = _from_factors(z, spans, u, factors), earlier and earlier.moments
    fills.z[""] = fills.z["_factors"] = np.concatenate(model)
    if smooth:
        gaps = np.diff(times, prepend=times[:1]).astype(float)
        gaps[positions(spans) == 0] = np.inf  # No row comes before an item's first.
        moments = smoother.fill(z, gaps, lines, model, factors.noise, moments)
        fills.z[""] = z.take(cells)
        fills = fills.trusting(trust)
        if decay is not None and moments:
            z.put(cells, fills.z[""])
            new = smoother.moments(z, np.isfinite(gaps))
            moments = jax.tree.map(lambda old, new: decay * old + new, moments, new)

    present, ends = lengths > 0, np.cumsum(lengths) - 1
    feature, item = np.nonzero(np.isnan(last) & present)
    last[feature, item], latest = fills.at(feature, ends[item]), series.times[ends]
    if before:
        last = np.where(present, last, before.last)
        latest = np.where(present, latest, before.latest)
    ranking = earlier.ranking if earlier else components.by_strength(factors, lengths)
    return fills, Fitted(factors, ranking, scale, last, latest, moments, trust)


def _standardize(series: Series, before: Fitted | None) -> tuple[np.ndarray, Scale, np.ndarray]:
    """Float32 z-scores, their scale, and each item's last row. Few features are held as float64."""
    lengths, rows = series.lengths, len(series.times)
    z, step = np.empty((series.features, rows), np.float32), max(_CELLS_AT_ONCE // rows, 1)

    def some(start: int) -> tuple[Scale, np.ndarray]:
        part = slice(start, start + step)
        values = series.values(part)
        scale = scaling.measure(values, lengths)
        if before:
            scale = scaling.merge(Scale(*(table[part] for table in before.scale)), scale)
        z[part] = scaling.z_scores(values, lengths, scale)
        return scale, values[:, np.cumsum(lengths) - 1]

    parts = thread_map(some, range(0, len(z), step))
    scale, last = jax.tree.map(lambda *tables: np.concatenate(tables), *parts)
    return z, scale, last


def _from_factors(z: np.ndarray, lengths: np.ndarray, u: np.ndarray, factors: State) -> list:
    """For each feature, its blanks' cells of U S Vᵀ."""
    us = np.repeat(factors.s.T, lengths, axis=1)
    us *= u
    found: list[np.ndarray] = []
    for start in range(0, len(z), _FEATURES_AT_ONCE):
        part = slice(start, start + _FEATURES_AT_ONCE)
        found += map(np.compress, np.isnan(z[part]), factors.v[part] @ us)
    return found


def choose_trust(
    smoothed: Float[np.ndarray, " cells"],
    line: Float[np.ndarray, " cells"],
    truth: Float[np.ndarray, " cells"],
) -> float:
    """How far to go from interpolation to the smoother, from 0 to 1, by validation cells.

    It is the least-squares answer plus its standard error, so it is 1 unless they speak against it.
    """
    change, needed = (smoothed - line).astype(np.float64), truth - line
    if not (size := change @ change):
        return 1.0
    best = change @ needed / size
    error = np.linalg.norm(change * (needed - best * change)) / size
    return float(np.clip(best + error, 0, 1))
