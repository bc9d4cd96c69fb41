"""Counts, lists and users' text, as messages show them."""

from typing import Any


def counted(count: Any, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Any, most: int = 8) -> str:
    """The first few items. Users' text goes through `repr`, which defuses control characters."""
    items = [*items]
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(shown(item) for item in items[:most]) + more


def shown(value: Any) -> str:
    return repr(value[:77] + "..." if isinstance(value, str) and len(value) > 80 else value)
