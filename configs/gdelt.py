"""GDELT: 3.4 million events among 500 actors, April 2015 to March 2016.

python launch.py --config=configs/gdelt.py
python launch.py --config=configs/gdelt.py:paper
"""

from ml_collections import ConfigDict

from quatkg.runs.config import benchmark_config


def get_config(variant: str = "") -> ConfigDict:
    weight = 0.0001
    config = benchmark_config("gdelt", variant, paper_embedding_weight=weight)
    # So dense a graph needs far less shrinkage than ICEWS, and most queries have several answers.
    config.model.update(embedding_weight=weight, embedding_power=4.0)
    config.train.group = 1 if variant == "paper" else 8
    return config
