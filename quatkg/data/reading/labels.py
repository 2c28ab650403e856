"""Labels: their ids, and how people mean them."""

import difflib
import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd


class Vocabulary(list[str]):
    """Labels by id. It only grows, so an id never changes."""

    @functools.cached_property
    def lookup(self) -> pd.Index:
        """The labels, for indexing by an array of ids."""
        return pd.Index(self, dtype=object)

    def ids(self, labels: Any) -> np.ndarray:
        """Each label's id, or -1 for one that is not known."""
        return self.lookup.get_indexer(pd.Index(labels, dtype=object))

    def extended(self, labels: Iterable[str]) -> "Vocabulary":
        """These labels, followed by those of the distinct `labels` that are new."""
        known = set(self)
        return Vocabulary([*self, *(label for label in labels if label not in known)])


def words(name: str) -> str:
    """A column's name as lower-case words.

    >>> words("PatientID"), words("trade_date")
    ('patient id', 'trade date')
    """
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def nearest(label: str, labels: Iterable[str], count: int = 3) -> list[str]:
    """The labels most likely meant: those that share whole words with it, then like spellings.

    >>> nearest("apple", ["People", "Pineapple", "Apple Inc."])
    ['Apple Inc.', 'Pineapple', 'People']
    """
    folded, wanted = {known.casefold(): known for known in labels}, label.casefold()
    within = sorted((known for known in folded if wanted in known), key=len)
    whole = re.compile(rf"(?<![^\W_]){re.escape(wanted)}(?![^\W_])")
    found = [known for known in within if whole.match(known)] + list(filter(whole.search, within))
    # A high cutoff lets difflib skip most labels unseen, so the low one comes last.
    found += difflib.get_close_matches(wanted, folded, count, 0.8) + within
    if not found or len(folded) < 1000:
        found += difflib.get_close_matches(wanted, folded, count, 0)
    return [folded[known] for known in dict.fromkeys(found)][:count]
