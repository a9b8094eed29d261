"""Puts the gate in the way of another library's function."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any


def wrap(owner: Any, name: str, gated: Callable[..., Any], when: Callable[..., object]) -> None:
    """For the arguments that `when` accepts, `gated` is called instead: with the stock function, then with those."""
    stock = getattr(owner, name)

    @wraps(stock)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return gated(stock, *args, **kwargs) if when(*args) else stock(*args, **kwargs)

    setattr(owner, name, wrapper)
