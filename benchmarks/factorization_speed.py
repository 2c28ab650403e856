"""Times KG-CTF on the S&P 500 tensor beside a NumPy loop and TensorLy, in one process.

python -m benchmarks.factorization_speed
"""

import dataclasses
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import threadpoolctl
from tensorly.decomposition import parafac2

import quatkg
from benchmarks import sources
from benchmarks.numpy_kg_ctf import Loop
from quatkg.data.series.links import ItemLinks, link, load_triples
from quatkg.data.series.panels import Panel
from quatkg.factorization import baselines, coupling, fitting, scaling
from quatkg.factorization.state import Settings
from quatkg.runs.series.run import read_panel

_ROUNDS = 5
_SETTINGS = Settings(tolerance=0.0)
THREADS = {"one BLAS thread": 1, "all BLAS threads": None}


def timed(work: Callable[[], Any], threads: int | None = None) -> float:
    with threadpoolctl.threadpool_limits(threads):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start


def z_scores(panel: Panel) -> np.ndarray:
    values = panel.values()
    return scaling.z_scores(values, panel.lengths, scaling.measure(values, panel.lengths)).astype(
        np.float32
    )


def by_item(values: np.ndarray, lengths: np.ndarray, dtype: str) -> list[np.ndarray]:
    return [x.astype(dtype, order="C") for x in np.split(values.T, np.cumsum(lengths)[:-1])]


def numpy_loop(slices: list[np.ndarray], links: ItemLinks) -> Loop:
    dtype, relations = slices[0].dtype, len(links.relations)
    matrices: list[np.ndarray | None] = []
    for k in range(len(slices)):
        entity, relation, _ = links.triples[links.triples[:, 2] == k].T
        distinct, row = np.unique(entity, return_inverse=True)
        g = np.zeros((len(distinct), relations), dtype)
        g[row, relation] = 1
        matrices.append(g if len(g) else None)
    shapes = [(rows, _SETTINGS.rank) for rows in (slices[0].shape[1], relations)]
    v, r = (np.random.default_rng(0).normal(size=shape).astype(dtype) for shape in shapes)
    return Loop(_SETTINGS, slices, matrices, v, r)


def sweeps(panel: Panel, links: ItemLinks, whole: np.ndarray) -> dict[str, float]:
    """Seconds a sweep, with 10% of the cells hidden. TensorLy's has no blanks and no graph."""
    values, lengths = z_scores(panel), panel.lengths
    values[np.random.default_rng(0).random(values.shape, np.float32) < 0.1] = np.nan
    sizes = len(links.entities), len(links.relations), len(lengths)

    def ours(shared: bool) -> float:
        packed = coupling.pack_links(links.triples, sizes, shared)
        return fitting.fit(values, lengths, packed, _SETTINGS, iterations=20).seconds[-1]

    def tensorly(slices: list[np.ndarray], threads: int | None) -> float:
        run = functools.partial(parafac2, slices, 12, random_state=0, linesearch=False)
        one, five = (timed(functools.partial(run, n_iter_max=n), threads) for n in (1, 5))
        return (five - one) / 4

    timers: dict[str, Callable[[], float]] = {
        "quatkg, an M for each item": functools.partial(ours, False),
        "quatkg, one shared M": functools.partial(ours, True),
    }
    for dtype in ("float64", "float32"):
        loop, slices = (
            numpy_loop(by_item(values, lengths, dtype), links),
            by_item(whole, lengths, dtype),
        )
        for name, threads in THREADS.items():
            timers[f"NumPy loop, {dtype}, {name}"] = functools.partial(timed, loop.sweep, threads)
            timers[f"TensorLy, {dtype}, {name}"] = functools.partial(tensorly, slices, threads)
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(_ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in sorted(timers)}


def to_the_same_fit(values: np.ndarray, lengths: np.ndarray) -> dict[str, float]:
    """Seconds until PARAFAC2's error, with no blanks, is within 0.2% of TensorLy's last."""
    slices, norm = by_item(values, lengths, "float64"), np.linalg.norm(values.astype(float))
    peer = functools.partial(parafac2, slices, 12, random_state=0, return_errors=True)
    with threadpoolctl.threadpool_limits(1):
        errors = {init: np.array(peer(init=init, n_iter_max=50)[1]) for init in ("random", "svd")}
    goal = 1.002 * min(history.min() for history in errors.values())
    seconds = {}
    for init, history in errors.items():
        if (history <= goal).any():
            run = functools.partial(peer, init=init, n_iter_max=int((history <= goal).argmax()) + 1)
            for name, threads in THREADS.items():
                seconds[f"TensorLy, {init} start, {name}"] = timed(run, threads)

    settings = dataclasses.replace(_SETTINGS, shrinkage=0.0)
    ours = functools.partial(
        fitting.fit, values, lengths, None, settings, step=baselines.parafac2_step
    )
    count = int((np.sqrt(ours(iterations=100).losses) / norm <= goal).argmax()) + 1
    factors = ours(iterations=count).factors
    model = factors.v @ (factors.u * np.repeat(factors.s.T, lengths, axis=1))
    error = np.linalg.norm((model - values).astype(float)) / norm
    print(f"The goal is an error of {goal:.5f}. quatkg has {error:.5f} after {count} sweeps.")
    jax.clear_caches()
    for name in ("quatkg, with compiling", "quatkg, compiled"):
        seconds[name] = timed(functools.partial(ours, iterations=count))
    return seconds


def show(title: str, seconds: dict[str, float], ours: str) -> None:
    print(f"\n{title}")
    for name, value in seconds.items():
        print(f"  {name:48} {value:8.3f} s {value / seconds[ours]:6.1f}x", flush=True)


def main() -> None:
    config, graph = quatkg.load_config("sp500"), load_triples(sources.published("stockkg"))
    panel = read_panel(config, sources.stocks())
    config.data.indicators = False
    unscored = quatkg.load_config("sp500", {"data.indicators": False, "data.holdout": 0.0})

    fit: Any = functools.partial(quatkg.train, data=panel.frame, graph=graph)
    whole = {name: timed(lambda: fit(config)) for name in ("with compiling", "compiled")}
    whole["compiled, data.holdout=0"] = timed(lambda: fit(unscored))
    complete = np.nan_to_num(z_scores(fit(unscored).panel))

    times = sweeps(panel, link(graph, panel.items, 12), complete)
    show("A sweep", times, "quatkg, an M for each item")
    whole |= {f"50 sweeps: {name}": 50 * t for name, t in times.items() if "NumPy" in name}
    show("The default fit and fill, from a DataFrame", whole, "with compiling")
    show("To the same fit", to_the_same_fit(complete, panel.lengths), "quatkg, compiled")


if __name__ == "__main__":
    main()
