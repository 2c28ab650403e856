"""Scores factorizations on stocks, and appends a JSON line for each.

    python -m benchmarks.imputation --output=runs.jsonl "sp500 data.holdout=0.3" "sp500 graph=none"

A run is a config's name followed by overrides, and by any of these:

    table=FILE          another table than the S&P 500's
    graph=none          no graph
    graph=shuffled      StockKG, with each linked ticker's links given to another
    only=valid          for choosing a setting: the test figures are not recorded
"""

from typing import Any

import numpy as np
import pandas as pd
from absl import app
from ml_collections import ConfigDict

import quatkg
from benchmarks import runner, sources
from quatkg.data.series.links import load_triples
from quatkg.data.series.reader import load_panel


def measure(config: ConfigDict, options: dict[str, str]) -> dict[str, Any]:
    table, graph = sources.stocks(options.get("table", "sp500")), None
    if options.get("graph") == "none":
        config.data.graph = ""
    else:
        graph = load_triples(sources.published("stockkg"))
    if graph is not None and options.get("graph") == "shuffled":
        graph = graph[graph["tail"].isin(load_panel(table).items)]
        tails = graph["tail"].unique().tolist()
        others = np.random.default_rng(config.seed).permutation(tails)
        graph = graph.assign(tail=graph["tail"].map(dict(zip(tails, others, strict=True))))
    run = quatkg.train(config, table, graph=graph)
    metrics = run.metrics
    if config.replay.history:  # To show any drift.
        errors = pd.DataFrame(run.history)[["test", "test_interpolation"]] ** 2
        sixths = errors.groupby(np.arange(len(errors)) * 6 // len(errors)).mean() ** 0.5
        metrics["test_by_sixth"] = sixths.round(4).to_dict("list")
    hidden = "test" if options.get("only") == "valid" else "devices"
    return {name: value for name, value in metrics.items() if not name.startswith(hidden)}


if __name__ == "__main__":
    app.run(lambda argv: runner.run_all(argv[1:], measure, ("table", "graph", "only")))
