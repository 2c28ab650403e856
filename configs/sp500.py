"""Five years of the S&P 500 with 82 indicators, coupled with StockKG. It needs the `stocks` extra.

It keeps the paper's protocol, in which the indicators are computed before any cell is hidden.

python launch.py --config=configs/sp500.py
python launch.py --config=configs/sp500.py:paper
"""

from ml_collections import ConfigDict

from quatkg.errors import QuatkgError
from quatkg.runs.table_config import as_published, table_config


def get_config(variant: str = "") -> ConfigDict:
    if variant not in ("", "paper"):
        raise QuatkgError(f"The config sp500 has no variant {variant!r}. Its only one is :paper.")
    config = table_config()
    config.data.update(name="sp500", graph="stockkg", indicators=True, holdout_indicators=True)
    return as_published(config) if variant else config
