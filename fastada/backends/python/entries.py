"""Addresses for plain functions, which kernels pass around as they would those of machine code."""

from typing import Any

from fastada.backends.linking import Function

_BY_ADDRESS: dict[int, Function] = {}


def address_of(kernel: Function) -> int:
    """Return a number by which `call_at` finds `kernel`."""
    _BY_ADDRESS[id(kernel)] = kernel
    return id(kernel)


def call_at(address: int, arguments: tuple[Any, ...]) -> Any:
    return _BY_ADDRESS[address](*arguments)
