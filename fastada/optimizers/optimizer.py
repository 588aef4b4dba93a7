"""What every optimizer object does, whatever its rule."""

from threading import Lock
from types import MappingProxyType
from typing import Any

from fastada.backends.devices import all_on_device
from fastada.inputs.in_place import as_parameter, require_disjoint
from fastada.optimizers import archive, checkpoint
from fastada.optimizers.bounds import bounds_by_array
from fastada.optimizers.cpu.stepper import Stepper
from fastada.optimizers.hyperparameters import Hyperparameters, Rates
from fastada.optimizers.layout import Place
from fastada.optimizers.structure import structure_of


class Optimizer:
    """The base of the optimizer objects: a rule that updates arrays in place."""

    # With slots, a slip such as `opt.rho = 0.5` raises instead of doing nothing.
    __slots__ = (
        "__weakref__",
        "_arrays",
        "_bounds",
        "_dtypes",
        "_hyperparameters",
        "_is_current",
        "_lock",
        "_on_gpu",
        "_scales",
        "_stepper",
        "_structure",
        "_t",
    )

    _host_stepper = Stepper

    def __init__(self, method: str, params: object, bounds: object, **options: object) -> None:
        self._structure = structure = structure_of(params)
        self._arrays = list(structure.flatten(params, "params"))
        labelled = dict(zip(structure.labels, self._arrays, strict=True))
        self._on_gpu = all_on_device(labelled)
        arrays = _device_parameters(labelled) if self._on_gpu else _host_parameters(labelled)
        self._dtypes = {array.dtype for array in arrays.values()}
        self._bounds = bounds
        self._stepper: Any = None
        self._adopt(Hyperparameters.configure(method, structure, options), 0)
        pairs = bounds_by_array(bounds, structure, arrays)
        if self._on_gpu:
            from fastada.optimizers.cuda.stepper import DeviceStepper

            self._stepper = DeviceStepper(self._hyperparameters, arrays, pairs)
        else:
            self._stepper = self._host_stepper(self._hyperparameters.rule, arrays, pairs)
        self._scales: list[float] | None = None
        self._lock = Lock()

    def step(self, grads: object) -> None:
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
            keeps its value and state, the others have stepped, and the step counts. On a
            GPU it is raised by the first `step`, `state_dict` or `save` after that has run.
        """
        gradients = self._structure.flatten(grads, "grads")
        with self._lock:
            if self._on_gpu:
                self._stepper.run(gradients)
                self._raise_for_earlier_steps()
                return
            if not self._is_current:
                self._send_coefficients(self._t + 1)
            skipped = self._stepper.run(gradients)
            self._t += 1
            if skipped:
                raise FloatingPointError(_describe_skipped(skipped, f"step {self._t}"))

    @property
    def params(self) -> Any:
        """The arrays that `step` updates."""
        return self._structure.unflatten(self._arrays)

    @property
    def t(self) -> int:
        """The number of steps taken."""
        return self._stepper.count_steps() if self._on_gpu else self._t

    @property
    def options(self) -> dict[str, Any]:
        """A copy of the rule's options."""
        return self._hyperparameters.options

    @property
    def lr(self) -> Any:
        """The learning rate, in any form that the constructor takes. Assign to change it."""
        lr = self.options["lr"]
        # Read-only, since a change to an entry would not reach the optimizer.
        if isinstance(lr, dict):
            return MappingProxyType(lr)
        return tuple(lr) if isinstance(lr, list) else lr

    @lr.setter
    def lr(self, lr: Rates) -> None:
        with self._lock:
            self._adopt(self._hyperparameters.with_lr(lr), self.t)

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
            checkpoint.check_fits(state, self._hyperparameters.rule.name, views)
            self._adopt(self._hyperparameters.decode(state["options"]), int(state["step"]))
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
        saved = archive.read(path)
        with archive.as_damage(path, TypeError):
            self.load_state_dict(saved)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return f"<{type(self).__name__} after {self.t} steps: {options}>"

    # The stepper holds raw addresses, so a copy must build its own.
    def __getstate__(self) -> tuple[Any, ...]:
        extras = getattr(self, "__dict__", {})
        return self.params, self._bounds, self.options, self.state_dict(), extras

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        params, bounds, options, state, extras = pickled
        Optimizer.__init__(self, state["rule"], params, bounds, **options)
        self.load_state_dict(state)
        getattr(self, "__dict__", {}).update(extras)

    def _adopt(self, hyperparameters: Hyperparameters, t: int) -> None:
        for dtype in self._dtypes:
            hyperparameters.check_precision(dtype)
        self._hyperparameters, self._t = hyperparameters, t
        self._is_current = False
        if self._on_gpu and self._stepper:
            self._stepper.follow(hyperparameters, t)

    def _raise_for_earlier_steps(self) -> None:
        if skipped := self._stepper.take_skipped():
            raise FloatingPointError(_describe_skipped(skipped, "a recent step on the GPU"))

    def _send_coefficients(self, t: int) -> None:
        hyperparameters = self._hyperparameters
        self._stepper.set_coefficients(hyperparameters.rule, t)
        if (hyperparameters.rates or self._scales) and (
            scales := hyperparameters.lr_scales(t)
        ) != self._scales:
            self._stepper.set_lr_scales(scales or [1.0] * len(self._arrays))
            self._scales = scales
        self._is_current = not hyperparameters.varies

    def _state_views(self) -> checkpoint.States:
        names = self._hyperparameters.rule.state
        by_array = zip(self._structure.labels, self._stepper.states(), strict=True)
        return {label: dict(zip(names, states, strict=True)) for label, states in by_array}

    def _checkpoint(self) -> dict[str, Any]:
        views = self._state_views()
        if self._on_gpu:
            self._raise_for_earlier_steps()
        return {
            "version": checkpoint.VERSION,
            "rule": self._hyperparameters.rule.name,
            "step": self.t,
            "options": self._hyperparameters.encode(),
            "state": views,
        }


def _host_parameters(values: dict[str, Any]) -> dict[str, Any]:
    arrays = {label: as_parameter(label, value) for label, value in values.items()}
    require_disjoint(arrays)
    return arrays


def _device_parameters(values: dict[str, Any]) -> dict[str, Any]:
    from fastada.optimizers.cuda.parameter import as_parameters

    return as_parameters(values)


def _describe_skipped(place: Place, when: str) -> str:
    label, index = place
    return (
        f"{when}: the gradient of {label} at index {index} is not finite, or its update "
        "overflows. Every such element kept its value and state; the others were updated."
    )
