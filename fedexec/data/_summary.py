"""A description of client sizes and label skew."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedexec._wording import counted, shown
from fedexec.data._runs import owners_of
from fedexec.types import Array

_MOST_CLASSES, _CLASSES_SHOWN = 100, 10


def summarize(sizes: Array, labels: Any, classes: Sequence[str] | None) -> str:
    lines = [f"{counted(len(sizes), 'client')}, {counted(sizes.sum(), 'example')}"]
    if sizes.any():
        lines.append(
            f"Examples a client: min {sizes.min():,}, median {np.median(sizes):,.10g}, "
            f"max {sizes.max():,}"
        )
        if isinstance(labels, np.ndarray) and labels.ndim == 1:
            lines += _label_lines(sizes[sizes > 0], labels, classes)
    return "\n".join(lines)


def _label_lines(sizes: Array, labels: Array, classes: Sequence[str] | None) -> list[str]:
    values, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if classes or (labels.dtype.kind in "biu" and len(values) <= _MOST_CLASSES):
        names = [classes[value] if classes else value for value in values.tolist()]
        common = np.sort(np.argsort(-counts, stable=True)[:_CLASSES_SHOWN])
        first = ", ".join(f"{shown(names[i])} {counts[i] / len(labels):.0%}" for i in common)
        first += f" and {len(values) - len(common)} more" if len(values) > len(common) else ""
        skew, meaning = _distance, "mean total variation from the pooled labels"
    else:
        codes = labels.astype(np.float64)
        first = (
            f"mean {codes.mean():.4g}, deviation {codes.std():.4g}, "
            f"from {values[0]:.4g} to {values[-1]:.4g}"
        )
        skew, meaning = _share_between, "share of the variance that lies between clients"
    # Small clients look skewed by chance alone, so the figure needs something to stand beside.
    chance = skew(sizes, np.random.default_rng(0).permutation(codes))
    return [
        f"Labels: {first}",
        f"Label skew: {skew(sizes, codes):.2f} ({meaning}; {chance:.2f} if dealt at random)",
    ]


def _distance(sizes: Array, labels: Array) -> float:
    pooled = np.bincount(labels) / len(labels)
    pairs, counts = np.unique(owners_of(sizes) * len(pooled) + labels, return_counts=True)
    owners, classes = np.divmod(pairs, len(pooled))
    return float(np.maximum(counts / sizes[owners] - pooled[classes], 0).sum() / len(sizes))


def _share_between(sizes: Array, labels: Array) -> float:
    centred = labels - labels.mean()
    between = np.sum(np.bincount(owners_of(sizes), centred) ** 2 / sizes)
    return float(between / np.sum(centred**2)) if centred.any() else 0.0
