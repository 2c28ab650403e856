"""Synthetic stocks with planted factors, and a graph of their sectors. It needs no download.

python launch.py --config=configs/demo_stocks.py
"""

from ml_collections import ConfigDict

from quatkg.runs.table_config import table_config


def get_config() -> ConfigDict:
    config = table_config()
    config.data.name = "synthetic"
    config.model.rank = 4
    return config
