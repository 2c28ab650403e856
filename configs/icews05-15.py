"""ICEWS05-15: political events from 2005 to 2015, by day.

python launch.py --config=configs/icews05-15.py
python launch.py --config=configs/icews05-15.py:paper
"""

from ml_collections import ConfigDict

from quatkg.runs.config import benchmark_config


def get_config(variant: str = "") -> ConfigDict:
    return benchmark_config("icews05-15", variant, paper_embedding_weight=0.0025)
