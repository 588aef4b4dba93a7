"""Addresses for plain functions, which kernels pass around as they would those of machine code."""

from fastada.backends.linking import Function

KERNELS: dict[int, Function] = {}


def address_of(kernel: Function) -> int:
    """Return a number by which `call_at` finds `kernel`."""
    KERNELS[id(kernel)] = kernel
    return id(kernel)
