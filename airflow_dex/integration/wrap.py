"""Helpers that wrap another library's functions, or change attributes and variables for a while."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any


def wrap(owner: Any, name: str, gated: Callable[..., Any], when: Callable[..., object]) -> None:
    """Replace a function. If `when` accepts a call's arguments, `gated` gets the stock function and the arguments."""
    stock = getattr(owner, name)

    @wraps(stock)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return gated(stock, *args, **kwargs) if when(*args) else stock(*args, **kwargs)

    setattr(owner, name, wrapper)


@contextmanager
def overriding(target: Any, **attributes: Any) -> Iterator[None]:
    """Set attributes during the block. Afterwards they are as before, whatever was assigned meanwhile."""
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
