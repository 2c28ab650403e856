"""Your own facts: one file to split, or a folder of train, valid and test files.

python launch.py --config=configs/facts.py --config.data.path=events.csv --workdir=runs/events
"""

from ml_collections import ConfigDict

from quatkg.runs.config import default_config


def get_config() -> ConfigDict:
    return default_config()
