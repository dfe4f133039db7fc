"""Reading true boxes, for `keyhop eval`, `keyhop train` and `keyhop bench` alike."""

from keyhop.labels.datasets import read_dataset
from keyhop.labels.tables import read_labels
from keyhop.labels.truth import Labels

__all__ = ["Labels", "read_dataset", "read_labels"]
