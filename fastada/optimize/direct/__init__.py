"""A direct search, which goes on by values alone from where derivatives have stopped helping."""

from fastada.optimize.direct.ending import search_directly

__all__ = ["search_directly"]
