"""GDELT: 3.4 million events among 500 actors, April 2015 to March 2016.

python launch.py --config=configs/gdelt.py
python launch.py --config=configs/gdelt.py:paper
"""

from ml_collections import ConfigDict

from quatkg.runs.config import benchmark_config, use_paper_penalty


def get_config(variant: str = "") -> ConfigDict:
    weight = 0.0001
    config = benchmark_config("gdelt", variant, paper_embedding_weight=weight)
    if not variant:
        # So dense a graph needs far less shrinkage than ICEWS, and its queries have many answers.
        use_paper_penalty(config, weight)
        config.model.time_weight = 0.01
        config.train.group = 8
    return config
