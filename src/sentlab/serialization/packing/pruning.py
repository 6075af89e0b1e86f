"""Remove the features whose weights are quantized to zero."""

from dataclasses import replace

import numpy as np

from .container import PackedArrays
from .quantization import QuantizedArray


def drop_unused_ngrams(
    featurizer: PackedArrays, weights: PackedArrays, word_id_count: int
) -> tuple[PackedArrays, PackedArrays]:
    """Remove the n-grams whose weights are all 0 from a linear bag-of-words model.

    This changes no prediction, provided that the feature rows are not normalised.
    """
    keys, selected_columns, idf = (featurizer[name] for name in ("ngrams", "kept", "idf"))
    weight = weights["weight"]
    if (
        not isinstance(weight, QuantizedArray)
        or isinstance(keys, QuantizedArray)
        or isinstance(selected_columns, QuantizedArray)
    ):
        return featurizer, weights
    stop = word_id_count + len(keys)  # the n-gram columns are [word_id_count, stop)
    keep_mask = (
        weight.codes.any(1) | (selected_columns < word_id_count) | (selected_columns >= stop)
    )
    keep_mask[: weight.fine_rows] = True  # these rows' steps depend on their indices

    # An n-gram's key is its prefix's column and its last word, so its prefixes must stay too.
    prefixes, last_words = np.divmod(keys, word_id_count)
    is_required = np.ones(max(stop, selected_columns.max() + 1), bool)
    is_required[word_id_count:stop] = False
    is_required[selected_columns[keep_mask]] = True
    while not is_required[required_prefixes := prefixes[is_required[word_id_count:stop]]].all():
        is_required[required_prefixes] = True
    new_columns = is_required.cumsum() - 1
    new_keys = (new_columns[prefixes] * word_id_count + last_words)[is_required[word_id_count:stop]]

    pruned = {
        "ngrams": new_keys,
        "kept": new_columns[selected_columns[keep_mask]].astype(selected_columns.dtype),
        "idf": replace(idf, codes=idf.codes[keep_mask])
        if isinstance(idf, QuantizedArray)
        else idf[keep_mask],
    }
    return {**featurizer, **pruned}, {
        **weights,
        "weight": replace(weight, codes=weight.codes[keep_mask]),
    }
