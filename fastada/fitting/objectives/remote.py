"""Data that are not in host memory, and are summed where they lie."""

from typing import Any, Protocol

from fastada.backends.devices import is_device_array
from fastada.fitting.data.points import Floats, Points
from fastada.fitting.objectives.objective import Objective, Summand


class RemotePoints(Protocol):
    """All that a traced fit needs of its data. Another home for data is another of these."""

    count: int
    is_vector: bool

    def glimpse(self, size: int) -> Floats:
        """Return the rows of x, in host memory, at no more than `size` points."""

    def excerpt(self, size: int) -> Points:
        """Return about `size` of the points, or all if they are fewer, in host memory."""

    def objective(self, summand: Summand) -> Objective:
        """Return an objective whose sums add up `summand` over all the points."""


def remote_points(x: Any, y: Any, sigma: Any, nan_policy: Any) -> RemotePoints | None:
    """Return the data where they lie, or None if they have to be `fetched` to be fitted."""
    if nan_policy in (None, "raise") and (is_device_array(y) or is_device_array(x)):
        from fastada.fitting.objectives.device import device_points

        return device_points(x, y, sigma)
    return None
