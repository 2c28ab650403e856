"""Times OKG-CTF's updates on the S&P 500, after a fit of the first 40% of its calendar.

python -m benchmarks.online_speed
"""

import dataclasses
import functools
import statistics
import tempfile

import jax
import numpy as np
import pandas as pd
import psutil

import quatkg
from benchmarks import sources
from benchmarks.commands import time_command
from benchmarks.factorization_speed import THREADS, by_item, numpy_loop, show, timed, z_scores
from quatkg.data.series.links import link, load_triples
from quatkg.data.series.stacking import select_rows
from quatkg.factorization import coupling, online, solver
from quatkg.factorization.packing import Layout
from quatkg.runs.series.run import read_panel

_ROUNDS = 7


def main() -> None:
    graph = load_triples(sources.published("stockkg"))
    panel = read_panel(quatkg.load_config("sp500"), sources.stocks())
    config = quatkg.load_config("sp500", {"data.indicators": False, "data.holdout": 0.0})
    rng = np.random.default_rng(0)
    panel = panel.emptied(lambda _: rng.random(len(panel.order)) < 0.1)
    day, calendar = pd.factorize(panel.times, sort=True)
    start = round(0.4 * len(calendar))

    def days(first: int, count: int) -> pd.DataFrame:
        return select_rows(panel, np.flatnonzero((day >= first) & (day < first + count))).frame

    with tempfile.TemporaryDirectory() as scratch:
        run = quatkg.train(config, days(0, start), graph=graph, workdir=f"{scratch}/short")
        quatkg.train(config, days(0, len(calendar) - 20), graph=graph, workdir=f"{scratch}/long")
        for name, first in (("short", start), ("long", len(calendar) - 20)):
            days(first, 20).to_csv(f"{scratch}/rows.csv", index=False)
            flags = f"--workdir={scratch}/{name}", f"--input={scratch}/rows.csv"
            time_command(f"update, 20 days after {first}", "update", *flags)

    assert run.task == "factorization"
    stream = run.stream()
    stream.update(days(start, 100))  # Its new tickers make the updates below the usual case.

    def update(rows: pd.DataFrame) -> float:
        return timed(functools.partial(dataclasses.replace(stream).update, rows))

    sizes = {}
    for count in (1, 20, 40, 60, 80, 100):
        rows = days(start + 100, count)
        rows = rows[rows["Name"].isin(stream.items)]
        sizes[f"{count} days"] = statistics.median(update(rows) for _ in range(_ROUNDS))
    show("An update, from a DataFrame to a filled one", sizes, "20 days")

    block = select_rows(panel, np.flatnonzero((day >= start + 100) & (day < start + 120)))
    values, links = z_scores(block), link(graph, block.items, 12)
    schedule, settings = online.Schedule(), solver.Settings()
    data = Layout.of(block.lengths, len(values)).blocks(values)
    counts = len(links.entities), len(links.relations), len(block.items)
    packed = coupling.pack_links(links.triples, counts, shared=False)
    solve = functools.partial(online.update, settings, schedule, data=data, links=packed)
    state = solve(solver.init(settings, jax.random.key(0), data, packed))[0]
    timers = {"quatkg": functools.partial(timed, lambda: jax.block_until_ready(solve(state)))}
    for dtype in ("float64", "float32"):
        loop = numpy_loop(by_item(values, block.lengths, dtype), links)
        loop.past = np.asarray(state.sums.uu, dtype), np.asarray(state.sums.xu, dtype)
        for name, threads in THREADS.items():
            sweeps = lambda loop=loop: [loop.sweep() for _ in range(schedule.sweeps)]  # noqa: E731
            timers[f"NumPy loop, {dtype}, {name}"] = functools.partial(timed, sweeps, threads)
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(3)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in timers}
    show("The solver's part of a 20-day update, with an M for each item", medians, "quatkg")

    refits = {"an update of 20 days": sizes["20 days"]}
    for count in (start + 120, len(calendar)):
        refit = functools.partial(quatkg.train, config, days(0, count), graph=graph)
        refit()
        refits[f"a refit of {count} days, compiled"] = timed(refit)
    show("Beside a refit", refits, "an update of 20 days")

    run.stream().update(days(start, 3))
    stream, seconds, memory = run.stream(), [], []
    for n in range(200):
        seconds.append(timed(functools.partial(stream.update, days(start + 3 * n, 3))))
        held = sum(np.asarray(part).nbytes for part in jax.tree.leaves(stream.fitted))
        memory.append(
            f"state {held / 1e6:.2f} MB, {psutil.Process().memory_info().rss / 1e9:.2f} GB"
        )
    ends = {"first ten": seconds[:10], "last ten": seconds[-10:]}
    show("200 updates of 3 days", {k: statistics.median(v) for k, v in ends.items()}, "first ten")
    print(f"  After 10: {memory[9]}. After 200: {memory[-1]}. Slowest: {max(seconds):.2f} s.")


if __name__ == "__main__":
    main()
