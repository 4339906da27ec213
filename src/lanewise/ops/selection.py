"""`where=` and `initial=`. They make a private op of each reduction, as the kernels that users
have registered take neither."""

from __future__ import annotations

from typing import Any

from lanewise.core.dtypes import BOOL
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.shapes import broadcast
from lanewise.graph.op import Op, Parameter, Role
from lanewise.graph.stand_ins import StandIn
from lanewise.lower.lowering import passed
from lanewise.lower.values import Value, as_number
from lanewise.ops.declaration import Gradients
from lanewise.ops.reduction import Selection
from lanewise.runtime.dispatch import define

_ADDED = Parameter(Role.ARRAY, "where", optional=True), Parameter(Role.NUMBER, "initial")


def check_mask(mask: Value | StandIn, x: Value | StandIn) -> None:
    if mask.element is not BOOL:
        raise InvalidTypeError(f"where has dtype {mask.element}; it must be bool")
    if broadcast({"x": x.shape, "where": mask.shape}) != x.shape:
        raise InvalidArgumentError(f"where has shape {mask.shape}; it must broadcast to {x.shape}")


def with_selection(plain: Op, needs_initial: bool = False) -> None:
    """Define the op "NAME where", which takes `where` and `initial` after `x`."""

    def rule(x: Value, where: Value | None, initial: object, *rest: object) -> object:
        if where:
            check_mask(where, x)
        if needs_initial and initial is None:
            raise InvalidArgumentError("where= may select nothing, so give initial= too")
        first = (
            None if initial is None else passed(as_number(initial, "initial"), x.element, "initial")
        )
        return plain.rule(Selection(x, where and where.broadcast_to(x.shape), first), *rest)

    def gradient(
        g: StandIn, result: StandIn, x: StandIn, where: StandIn | None, _: object, *rest: Any
    ) -> Gradients:
        assert plain.gradient is not None
        return plain.gradient(g, result, x, *rest, mask=where)

    parameters = plain.parameters[0], *_ADDED, *plain.parameters[1:]
    define(
        Op(f"{plain.name} where", rule, parameters, plain.gradient and gradient, True, plain.title)
    )
