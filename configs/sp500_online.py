"""The S&P 500 as a stream: 40% of the calendar is fitted, and the rest arrives 20 days at a time.

python launch.py --config=configs/sp500_online.py
python launch.py --config=configs/sp500_online.py:paper
"""

from ml_collections import ConfigDict

from quatkg.runs.config import load_config


def get_config(variant: str = "") -> ConfigDict:
    config = load_config(f"sp500:{variant}" if variant else "sp500")
    config.replay.history = 0.4
    return config
