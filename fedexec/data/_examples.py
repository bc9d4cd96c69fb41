"""The inputs and labels within examples, in whatever container they come."""

from typing import Any

from fedexec.types import Array, fields_of, map_arrays


def inputs_and_labels(examples: Any) -> tuple[Any, Any]:
    """The parts of `(x, y)` or `{"x": x, "y": y}`. Anything else is all input, with no label."""
    if isinstance(examples, tuple | list) and len(examples) == 2:
        return examples[0], examples[1]
    if isinstance(examples, dict) and examples.keys() == {"x", "y"}:
        return examples["x"], examples["y"]
    return examples, None


def with_parts(examples: Any, x: Any, y: Any) -> Any:
    """Undoes `inputs_and_labels`, with other arrays."""
    fields = fields_of(examples)
    if y is None or fields is None:
        return x
    return fields.container.build([y, x] if fields.names == ("y", "x") else [x, y])


def take_rows(tree: Any, rows: Array) -> Any:
    return map_arrays(lambda array: array.take(rows, axis=0), tree)
