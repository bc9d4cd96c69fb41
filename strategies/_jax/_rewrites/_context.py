"""What a rule may know beside its equation."""

from typing import Any

import attrs


@attrs.frozen
class Context:
    jaxpr: Any
    is_backward: bool  # Whether the equation is part of a gradient's backward pass.

    def maker_of(self, atom: Any) -> Any:
        """The equation that makes a variable, if it is in the same jaxpr."""
        return next((e for e in self.jaxpr.eqns if any(var is atom for var in e.outvars)), None)
