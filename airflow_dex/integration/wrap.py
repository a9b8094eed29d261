"""Puts the gate in the way of another library's function or attribute."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any


def wrap(owner: Any, name: str, gated: Callable[..., Any], when: Callable[..., object]) -> None:
    """For the arguments that `when` accepts, `gated` is called instead: with the stock function, then with those."""
    stock = getattr(owner, name)

    @wraps(stock)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return gated(stock, *args, **kwargs) if when(*args) else stock(*args, **kwargs)

    setattr(owner, name, wrapper)


@contextmanager
def overriding(target: Any, **attributes: Any) -> Iterator[None]:
    """Afterwards the target is as it was, whatever has been assigned to these meanwhile."""
    own = vars(target)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)


@contextmanager
def restoring_environ(*names: str) -> Iterator[None]:
    """Put the named environment variables back as they were when the block ends."""
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)
