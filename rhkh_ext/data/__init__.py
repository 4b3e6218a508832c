"""Reading, generating and writing n-ary facts. Nothing here imports torch."""

from rhkh_ext.data.dataset import Dataset
from rhkh_ext.data.facts import Facts
from rhkh_ext.data.loading import load_dataset
from rhkh_ext.data.vocabulary import Vocabulary

__all__ = ["Dataset", "Facts", "Vocabulary", "load_dataset"]
