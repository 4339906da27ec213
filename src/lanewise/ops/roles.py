"""The annotations that say what each argument of an op's rule is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, TypeVar

from lanewise.core.dtypes import as_dtype
from lanewise.core.shapes import as_axis
from lanewise.graph.op import Parameter, Role
from lanewise.graph.stand_ins import StandIn
from lanewise.lower import values
from lanewise.lower.values import Value

OWN_UNIT = "own unit"
_Wrapped = TypeVar("_Wrapped")


def option(for_kernel: Callable[[object, int], object] | None = None) -> Parameter:
    return Parameter(Role.OPTION, for_kernel=for_kernel)


def _numpy_dtype(dtype: object, _rank: int) -> object:
    return None if dtype is None else as_dtype(dtype).numpy


Array = Annotated[Value, Parameter(Role.ARRAY)]
OptionalArray = Annotated[Value | None, Parameter(Role.ARRAY, optional=True)]
Mask = Annotated[
    Value | None, Parameter(Role.ARRAY, optional=True, is_private=True, has_own_unit=True)
]
Index = Annotated[Value, Parameter(Role.ARRAY, is_index=True)]
Hint = Annotated[Value | None, Parameter(Role.HINT)]
Operand = Annotated[values.Operand, Parameter(Role.OPERAND)]
OptionalOperand = Annotated[values.Operand | None, Parameter(Role.OPERAND, optional=True)]
Traced = Annotated[StandIn, Parameter(Role.ARRAY)]  # an array, in a composition
TracedIndex = Annotated[StandIn, Parameter(Role.ARRAY, is_index=True)]
OptionalTraced = Annotated[StandIn | None, Parameter(Role.ARRAY, optional=True)]
# These are as the caller gave them, and the rule must check them.
Number = Annotated[object, Parameter(Role.NUMBER)]
Initial = Annotated[object, Parameter(Role.NUMBER, is_private=True)]
Ints = Annotated[object, Parameter(Role.SIZE)]
Option = Annotated[object, option()]
Flag = Annotated[object, Parameter(Role.OPTION, is_private=True)]
Axis = Annotated[object, option(as_axis)]
Dtype = Annotated[object, option(_numpy_dtype)]
#: It wraps one of the others, for an argument such as a weight. See Note [Units].
OwnUnit = Annotated[_Wrapped, OWN_UNIT]


X_AND_Y = Parameter(Role.OPERAND, "x"), Parameter(Role.OPERAND, "y")
