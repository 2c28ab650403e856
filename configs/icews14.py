"""ICEWS14: political events of 2014, by day.

python launch.py --config=configs/icews14.py
python launch.py --config=configs/icews14.py:paper
"""

from ml_collections import ConfigDict

from quatkg.runs.config import benchmark_config


def get_config(variant: str = "") -> ConfigDict:
    return benchmark_config("icews14", variant, paper_embedding_weight=0.0025)
