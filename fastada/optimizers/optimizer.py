"""What every optimizer object does, whatever its rule."""

from threading import Lock
from typing import Any

from fastada.backends.cpu.checks import as_parameter, require_disjoint
from fastada.backends.cpu.sweep import Place, Sweep
from fastada.optimizers import archive, checkpoint
from fastada.optimizers.bounds import bounds_by_array
from fastada.optimizers.settings import Settings
from fastada.optimizers.structure import structure_of


class Optimizer:
    """The base of `AdaDelta`, `RMSProp` and `AdaGrad`: a rule that updates arrays in place."""

    # With slots, a slip such as `opt.rho = 0.5` raises instead of doing nothing.
    __slots__ = (
        "__weakref__",
        "_arrays",
        "_bounds",
        "_dtypes",
        "_is_current",
        "_lock",
        "_scales",
        "_settings",
        "_structure",
        "_sweep",
        "_t",
    )

    def __init__(self, method: str, params: Any, bounds: Any, **options: Any) -> None:
        self._structure = structure = structure_of(params)
        self._arrays = list(structure.flatten(params, "params"))
        labelled = zip(structure.labels, self._arrays, strict=True)
        arrays = {label: as_parameter(label, array) for label, array in labelled}
        require_disjoint(arrays)
        self._dtypes = {array.dtype for array in arrays.values()}
        self._bounds = bounds
        self._adopt(Settings.configure(method, structure, options))
        self._sweep = Sweep(self._settings.rule, arrays, bounds_by_array(bounds, structure, arrays))
        self._scales: list[float] | None = None
        self._lock = Lock()
        self._t = 0

    def step(self, grads: Any) -> None:
        """Update the parameters in place.

        Parameters
        ----------
        grads : array_like, or list or dict of them
            The gradients, arranged and shaped as the parameters are. They are not changed.

        Raises
        ------
        TypeError, ValueError
            If a gradient does not fit its parameter. Nothing has changed.
        FloatingPointError
            If an element's gradient is not finite, or its update overflows. That element
            keeps its value and state, the others have stepped, and the step counts.
        """
        gradients = self._structure.flatten(grads, "grads")
        with self._lock:
            if not self._is_current:
                self._send_coefficients(self._t + 1)
            skipped = self._sweep.run(gradients)
            self._t += 1
            if skipped:
                raise FloatingPointError(_describe_skipped(skipped, self._t))

    @property
    def params(self) -> Any:
        """The arrays that `step` updates."""
        return self._structure.unflatten(self._arrays)

    @property
    def t(self) -> int:
        """The number of steps taken."""
        return self._t

    @property
    def options(self) -> dict[str, Any]:
        """A copy of the rule's options."""
        return self._settings.options

    @property
    def lr(self) -> Any:
        """The learning rate, in any form that the constructor takes. Assign to change it."""
        return self.options["lr"]

    @lr.setter
    def lr(self, lr: Any) -> None:
        with self._lock:
            self._adopt(self._settings.with_lr(lr))

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the step count, options and state, but not of the parameters.

        Returns
        -------
        dict
            Plain data and NumPy arrays, for `load_state_dict`.
        """
        with self._lock:
            snapshot = self._checkpoint()
            for states in snapshot["state"].values():
                states.update({name: state.copy() for name, state in states.items()})
            return snapshot

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take the step count, options and state from what `state_dict` returned.

        Parameters
        ----------
        state : dict
            It is copied.

        Raises
        ------
        ValueError
            If it is for another rule, or other arrays, shapes or dtypes. Nothing has changed.
        """
        with self._lock:
            views = self._state_views()
            checkpoint.check_fits(state, self._settings.rule.name, views)
            self._adopt(self._settings.decode(state["options"]))
            self._t = int(state["step"])
            for label, states in views.items():
                for name, view in states.items():
                    view[...] = state["state"][label][name]

    def save(self, path: archive.PathLike) -> None:
        """Write `state_dict` to an .npz file, atomically.

        Parameters
        ----------
        path : str or path-like
            The file's whole name: no suffix is added.
        """
        with self._lock:
            archive.write(path, self._checkpoint())

    def load(self, path: archive.PathLike) -> None:
        """Read what `save` wrote, and pass it to `load_state_dict`.

        Parameters
        ----------
        path : str or path-like
            The file. Nothing in it is unpickled.
        """
        self.load_state_dict(archive.read(path))

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return f"<{type(self).__name__} after {self._t} steps: {options}>"

    # The sweep holds raw addresses, so a copy must build its own.
    def __getstate__(self) -> tuple[Any, ...]:
        extras = getattr(self, "__dict__", {})
        return self.params, self._bounds, self.options, self.state_dict(), extras

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        params, bounds, options, state, extras = pickled
        Optimizer.__init__(self, state["rule"], params, bounds, **options)
        self.load_state_dict(state)
        getattr(self, "__dict__", {}).update(extras)

    def _adopt(self, settings: Settings) -> None:
        for dtype in self._dtypes:
            settings.check_precision(dtype)
        self._settings = settings
        self._is_current = False

    def _send_coefficients(self, t: int) -> None:
        scales = self._settings.lr_scales(t)
        self._sweep.set_coefficients(self._settings.rule, t)
        if scales != self._scales:
            self._sweep.set_lr_scales(scales or [1.0] * len(self._arrays))
            self._scales = scales
        self._is_current = not self._settings.varies

    def _state_views(self) -> checkpoint.States:
        names = self._settings.rule.state
        by_array = zip(self._structure.labels, self._sweep.states(), strict=True)
        return {label: dict(zip(names, states, strict=True)) for label, states in by_array}

    def _checkpoint(self) -> dict[str, Any]:
        return {
            "version": checkpoint.VERSION,
            "rule": self._settings.rule.name,
            "step": self._t,
            "options": self._settings.encode(),
            "state": self._state_views(),
        }


def _describe_skipped(place: Place, t: int) -> str:
    label, index = place
    return (
        f"step {t}: the gradient of {label} at index {index} is not finite, or its update "
        "overflows. Every such element kept its value and state; the others were updated."
    )
