"""A small synthetic graph with planted patterns. It needs no download.

python launch.py --config=configs/demo.py
"""

from ml_collections import ConfigDict

from quatkg.runs.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "synthetic"
    config.model.dim = 256
    config.train.epochs = 20
    return config
