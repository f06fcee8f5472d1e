"""Free text as features: counts of words, or the embeddings of a pretrained model."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gnnpipe.console import in_chunks, say
from gnnpipe.data.spellings import folded
from gnnpipe.errors import UserError
from gnnpipe.graph import offsets
from gnnpipe.graph.cache import Cache, digest
from gnnpipe.hints import Array, Arrays

# Features of edges and graphs are dense, so their words share this many columns.
HASHED_WORDS = 512

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]{{2,}}")
_FREE_WORDS, _SAMPLE = 3, 200
_BATCH = 32


def is_free_text(texts: Sequence[str]) -> bool:
    """Return whether texts have several words each, which ids, names and addresses of pages do not."""
    sample = texts[:: max(1, len(texts) // _SAMPLE)]
    words = [len(text.split()) + len(re.findall(f"[{_UNSPACED}]", text)) // 2 for text in sample]
    return bool(words) and float(np.mean(words)) >= _FREE_WORDS


def count_words(texts: Sequence[str], hashed: bool) -> tuple[tuple[str, ...], sp.csr_array]:
    """Return the vocabulary, and [texts + 1, vocabulary] counts whose last row is empty."""
    vocabulary, counts = count_items([*(_WORD.findall(folded(text)) for text in texts), []])
    if not hashed:
        return vocabulary, counts
    bucket = np.array([zlib.crc32(word.encode()) % HASHED_WORDS for word in vocabulary], np.int32)
    counts = sp.csr_array(
        (counts.data, bucket[counts.indices], counts.indptr), (len(texts) + 1, HASHED_WORDS)
    )
    counts.sum_duplicates()
    return tuple(map(str, range(HASHED_WORDS))), counts


def count_items(lists: Sequence[Sequence[str]]) -> tuple[tuple[str, ...], sp.csr_array]:
    """Return the sorted distinct items, and how often each list has each."""
    codes, items = pd.factorize(
        np.array([item for own in lists for item in own], object), sort=True
    )
    ptr, shape = offsets(list(map(len, lists))), (len(lists), len(items))
    counts = sp.csr_array((np.ones(len(codes), np.float32), codes, ptr), shape)
    counts.sum_duplicates()
    return tuple(items), counts


@dataclass
class TextModel:
    """A sentence-transformers model, by its name on Hugging Face or as a folder."""

    name: str
    cache: Cache | None
    was_used: bool = field(default=False, init=False)

    @classmethod
    def named(cls, name: str | None, cache: Cache | None) -> "TextModel | None":
        return None if name is None else cls(name, cache)

    def check_used(self) -> None:
        if not self.was_used:
            raise UserError(
                "dataset.text_model is set, and no column is free text. Name one with dataset.text."
            )

    def embed(self, texts: Sequence[str], title: str) -> Array:
        """Return [texts, width], from the cache if these texts have been embedded before."""
        self.was_used = True

        def compute() -> Arrays:
            # Texts of like length share a batch, so that little of it is padding.
            order = np.argsort([len(text) for text in texts], kind="stable")
            batches = [order[start : start + _BATCH] for start in range(0, len(order), _BATCH)]
            vectors = np.empty((len(texts), self._encode([""]).shape[1]), np.float32)
            say(f"  Embedding {len(texts):,} texts of '{title}' with {self.name}")
            for chunk in in_chunks(f"Embedding '{title}'", len(batches)):
                for batch in batches[chunk]:
                    vectors[batch] = self._encode([texts[k] for k in batch])
            return {"vectors": vectors}

        if self.cache is None:
            return compute()["vectors"]
        files = sorted(Path(self.name).rglob("*")) if Path(self.name).is_dir() else []
        version = [(str(path), path.stat().st_mtime_ns) for path in files]
        return self.cache.arrays(("text", self.name, version, digest(*texts)), compute)["vectors"]

    def _encode(self, texts: list[str]) -> Array:
        return self._model.encode(texts, batch_size=_BATCH, show_progress_bar=False)

    @cached_property
    def _model(self) -> Any:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError as error:
            raise UserError(
                "dataset.text_model needs sentence-transformers. Install it with: "
                "pip install sentence-transformers"
            ) from error
        try:
            # A run folder may name the model, so it must bring no code and no pickle.
            return SentenceTransformer(self.name, model_kwargs={"use_safetensors": True})
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot load dataset.text_model={self.name} ({str(error).splitlines()[0]}). Give "
                "the name of a sentence-transformers model on Hugging Face, or its folder."
            ) from error
