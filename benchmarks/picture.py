"""Draws the README's picture from the two demos.

python -m benchmarks.picture docs/overview.png
"""

import pathlib
import sys

import quatkg
from quatkg.runs.reports import figures


def main(output: str) -> None:
    run, fit = quatkg.train("demo"), quatkg.train("demo_stocks")
    assert run.task == "completion" and fit.task == "factorization"
    host = run.predict(head="Amber Bay", relation="visits", time="2024-01-05", top=1)["entity"][0]
    table = quatkg.synthetic_stocks()[0]
    given = table[table["ticker"] == "SYN07"].tail(80)
    filled = fit.impute().loc[given.index[given["signal_1"].isna()]]
    truth = quatkg.synthetic_stocks(blanks=0)[0].loc[given.index]
    with figures.styled():
        figure, (left, right) = figures.panels(1, 2, height=2.2)
        left.plot(run.strength("Amber Bay", "visits", host), color=figures.OURS)
        left.set(title=f"TQuatE: does Amber Bay visit {host} on this day?", ylabel="score")
        right.plot(truth.date, truth.signal_1, color=figures.TRUTH, linewidth=0.8, label="true")
        right.plot(filled.date, filled.signal_1, "o", color=figures.OURS, label="filled")
        right.set(title="KG-CTF: what belongs in the blanks?")
        right.legend()
        pathlib.Path(output).write_bytes(figures.rendered(figure, "png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
