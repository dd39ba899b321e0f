"""A frozen dataclass that is quick to define, for the records that hooks load.

`@dataclass(frozen=True)` compiles six methods for each class, which came to a fifth of a hook's time. Subclasses of
`Frozen` share five of them, and compile a constructor only when they are first used. They are still dataclasses, so
`replace`, `fields`, `asdict` and `match` work as usual.
"""

from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen:
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    _field_values: ClassVar["attrgetter[object]"]

    def __init_subclass__(cls, *, kw_only: bool = False) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` makes one from the signature, which is slow too.
        own = fields(dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only))

        def first_use(self: Frozen, *positional: object, **named: object) -> None:
            cls.__init__ = constructor = _constructor(cls.__name__, own)  # type: ignore[method-assign]
            constructor(self, *positional, **named)

        cls.__init__ = first_use  # type: ignore[method-assign, assignment]
        cls._field_values = attrgetter(*(each.name for each in own))

    def __setattr__(self, name: str, value: object = None) -> None:
        raise FrozenInstanceError(f"cannot change the field {name!r}")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._field_values(self) == self._field_values(other)

    def __hash__(self) -> int:
        return hash(self._field_values(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in fields(self))})"


def _constructor(owner: str, own: Sequence[Field[Any]]) -> Callable[..., None]:
    """Compiled from source, as `dataclasses` does it, so that Python itself checks the arguments."""
    positional, keywords, values = ["self"], list[str](), []
    for each in own:
        name, has_factory = each.name, each.default_factory is not MISSING
        is_optional = has_factory or each.default is not MISSING
        (keywords if each.kw_only else positional).append(f"{name}=_of[{name!r}].default" if is_optional else name)
        made = f"_of[{name!r}].default_factory() if {name} is MISSING else " if has_factory else ""
        values.append(f"{name!r}: {made}{name}")
    parameters = ", ".join([*positional, "*", *keywords] if keywords else positional)
    scope: dict[str, Any] = {"_of": {each.name: each for each in own}, "MISSING": MISSING, "_set": object.__setattr__}
    exec(f"def {owner}({parameters}): _set(self, '__dict__', {{{', '.join(values)}}})", scope)
    constructor: Callable[..., None] = scope[owner]
    return constructor
