"""Your own series: one long table of item, time and features, with a graph if you have one.

python launch.py --config=configs/table.py --config.data.path=prices.csv --workdir=runs/prices
"""

from ml_collections import ConfigDict

from quatkg.runs.table_config import table_config


def get_config() -> ConfigDict:
    return table_config()
