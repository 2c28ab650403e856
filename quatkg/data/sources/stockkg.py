"""Reads StockKG, the KG-CTF paper's graph, as it was published."""

import logging
import pathlib

import pandas as pd

from quatkg.data.reading.tables import read_table
from quatkg.errors import QuatkgError

_APPLE = "9"
_log = logging.getLogger(__name__)


def read_stockkg(folder: pathlib.Path) -> pd.DataFrame:
    """Triples of an entity's name, a relation and a ticker. The log counts what is left out."""

    def read(file: str, *columns: str) -> pd.DataFrame:
        if not (folder / file).is_file():
            raise QuatkgError(
                f"{folder} has no {file}. Set data.graph to a StockKG folder, or to a file of"
                " head, relation, tail."
            )
        cells = read_table(folder / file, lambda row: row[:2] == ["id", "name"]).cells
        return cells.iloc[:, : len(columns)].set_axis(columns, axis=1)

    left_out = {}

    def drop(rows: pd.DataFrame, wrong: pd.Series, reason: str) -> pd.DataFrame:
        left_out[reason] = int(wrong.sum())
        return rows[~wrong]

    firms = read("COMPentity2id2symbol.csv", "name", "id", "ticker")
    firms = drop(firms, ~firms["id"].str.isdigit(), "companies whose id is not a number")
    firms = drop(firms, firms["ticker"] == "", "companies with no ticker")
    filler = (firms["id"] == _APPLE) & (firms["ticker"] != "AAPL")
    firms = drop(firms, filler, "tickers given Apple's id as a filler")

    relations = read("relation2id.txt", "name", "id").set_index("id")["name"]
    triples = read("relations.txt", "head", "relation", "id")
    triples = drop(triples, triples.duplicated(), "repeated triples")
    triples = drop(triples, ~triples["relation"].isin(relations.index), "triples with no relation")
    triples = drop(triples, ~triples["id"].isin(firms["id"]), "triples that end in no ticker")
    triples = triples.merge(firms[["id", "ticker"]], on="id")
    _log.info("StockKG, left out: %s.", ", ".join(f"{n:,} {why}" for why, n in left_out.items()))

    # An entity is known by its id, which goes into its label where the name is shared or missing.
    names = read("entity2id.txt", "id", "name").drop_duplicates("id").set_index("id")["name"]
    name = triples["head"].map(names).fillna("")
    unclear = (name == "") | name.isin(names[names.duplicated()])
    head = name.mask(unclear, (name + " #" + triples["head"]).str.strip())
    relation = triples["relation"].map(relations)
    return pd.DataFrame({"head": head, "relation": relation, "tail": triples["ticker"]})
