"""GDELT: 3.4 million events among 500 actors, April 2015 to March 2016.

python launch.py --config=configs/gdelt.py
python launch.py --config=configs/gdelt.py:paper
"""

from ml_collections import ConfigDict

from quatkg.runs.config import benchmark_config


def get_config(variant: str = "") -> ConfigDict:
    return benchmark_config("gdelt", variant, paper_embedding_weight=0.0001)
