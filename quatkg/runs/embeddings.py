"""A completion model's tables in the user's labels."""

import numpy as np
import pandas as pd

from quatkg.completion.model import Model, Params, row_kinds
from quatkg.data.facts.graph import Graph


def labelled(model: Model, params: Params, graph: Graph) -> dict[str, pd.DataFrame]:
    """Each table with its rows flattened: all the real parts, then all the i parts, and so on."""
    both_ways = pd.MultiIndex.from_product(
        [[False, True], graph.relations], names=["reciprocal", "relation"]
    )
    indexes = {
        "entity": pd.Index(graph.entities, name="entity"),
        "relation": both_ways.swaplevel(),
        "time": graph.timeline.index(),
    }
    tables = {}
    for name, kind in row_kinds(model).items():
        rows = np.atleast_1d(params[name])
        index = indexes.get(kind, pd.RangeIndex(len(rows), name="row"))
        tables[name] = pd.DataFrame(rows.reshape(len(rows), -1), index, copy=True)
    return tables
