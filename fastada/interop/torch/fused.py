"""The step that replaces torch's, whatever the rule."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from operator import itemgetter
from typing import Any, ClassVar

import torch
from torch import Tensor

from fastada.interop.torch.bucket import Bucket, steps_taken
from fastada.interop.torch.memory import take_turns

Group = dict[str, Any]
Work = tuple[Bucket, Any]  # A bucket, and its gradients.


class Fused(torch.optim.Optimizer):
    """Put before one of torch's optimizers among a class's bases, this replaces its `step`.

    Users may change `param_groups`, `state` and the tensors between steps, so those remain
    the truth. Buckets are only a cache, checked at each step and made afresh as needed.
    """

    #: The rule, and torch's name for each state that it may keep.
    _method: ClassVar[str]
    _state_names: ClassVar[Mapping[str, str]]

    def _own_options(self, group: Group) -> dict[str, Any]:
        """Return the options that only this rule takes, under the rule's names."""
        raise NotImplementedError

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient.

        Parameters
        ----------
        closure : callable, optional
            Evaluates the model and its gradients, and returns the loss.

        Returns
        -------
        object
            What `closure` returned, or None.

        Raises
        ------
        FloatingPointError
            If an element's gradient is not finite, or its update overflows. That element
            keeps its value and state, and all the others have stepped.
        """
        loss = torch.enable_grad()(closure)() if closure is not None else None
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise NotImplementedError("fastada.torch does not support capture in a CUDA graph")
        failures = []
        for bucket, gradients in self._plan():
            try:
                bucket.step(gradients)
            except FloatingPointError as failure:
                failures.append(failure)
        if failures:
            raise failures[0]
        return loss

    def add_param_group(self, param_group: Group) -> None:
        """Add a group as torch does, unless it has an option that is not supported."""
        _refuse_unsupported(self.defaults | param_group)
        super().add_param_group(param_group)

    # Given fused=True, torch's constructors set this, and GradScaler then leaves the
    # unscaling of gradients to the step.
    _step_supports_amp_scaling = property(lambda self: False, lambda self, value: None)

    @cached_property
    def _buckets(self) -> dict[int, Bucket]:
        """The buckets, each under the id of its first tensor. Copies and pickles omit them."""
        return {}

    @cached_property
    def _lineage(self) -> dict[int, object]:
        """From a tensor's id to a token of its last bucket, even if that has been dropped."""
        return {}

    @cached_property
    def _lengths(self) -> list[int]:
        """The groups' lengths at the last step. Nothing else shows a tensor listed once more."""
        return []

    def _plan(self) -> list[Work]:
        """Prepare all the work first, so that nothing has stepped if any is refused."""
        work: list[Work] = []
        first, known = 0, self._buckets.copy()
        lengths = [len(group["params"]) for group in self.param_groups]
        relisted = lengths != self._lengths
        for group in self.param_groups:
            work += self._plan_group(group, first, relisted)
            first += len(group["params"])
        self._lengths[:] = lengths
        if self._buckets != known:
            self._drop_stale_buckets()
        return work

    def _plan_group(self, group: Group, first: int, relisted: bool) -> list[Work]:
        options = self._options(group)
        waiting = {id(p): g for p in group["params"] if (g := p.grad) is not None}
        work: list[Work] = []
        for bucket in [self._buckets[key] for key in waiting if key in self._buckets]:
            present = waiting.keys() >= bucket.ids.keys()
            if present and bucket.is_intact(self.state) and bucket.retune(options):
                work.append((bucket, bucket.gradients(list(map(waiting.pop, bucket.ids)))))
        if waiting or relisted:
            work = self._complete(work, group, first, options)
        for bucket, _ in work:
            if bucket.turns != (0,):
                timed = [(turn, each) for each in work for turn in each[0].turns]
                return [each for _, each in sorted(timed, key=itemgetter(0))]
        return work

    def _complete(
        self, work: list[Work], group: Group, first: int, options: dict[str, Any]
    ) -> list[Work]:
        """Keep the work that is still in turn, and add buckets for the group's other gradients."""
        turns = take_turns(group["params"])
        for first_id, bucket in [(key, self._buckets[key]) for key in turns.keys() & self._buckets]:
            if any(turns.get(key, bucket.turns) != bucket.turns for key in bucket.ids):
                del self._buckets[first_id]
        work = [each for each in work if id(each[0].tensors[0]) in self._buckets]
        busy = {key for bucket, _ in work for key in bucket.ids}
        wanted = {key: turns[key] for key in turns if key not in busy}
        # Only tensors without a bucket to step in get a new one. Where gradients come and go,
        # buckets therefore split until each is always present or absent as a whole.
        for (*_, turn), members in self._alike(group, first, wanted).items():
            bucket = Bucket(self._method, options, members, self.state, self._state_names, turn)
            self._buckets[id(bucket.tensors[0])] = bucket
            self._lineage.update(dict.fromkeys(bucket.ids, object()))
            work.append((bucket, bucket.gradients([p.grad for p in members.values()])))
        return work

    def _options(self, group: Group) -> dict[str, Any]:
        _refuse_unsupported(group)
        options = {name: group[name] for name in ("lr", "eps", "weight_decay", "maximize")}
        options |= self._own_options(group)
        return {name: v.item() if isinstance(v, Tensor) else v for name, v in options.items()}

    def _alike(self, group: Group, first: int, wanted: dict[int, Any]) -> dict[Any, Any]:
        """Divide the wanted tensors with gradients into buckets' members, by name or number."""
        numbers = range(first, first + len(group["params"]))
        names = group.get("param_names", ())
        keys = names if len(set(names)) == len(numbers) else numbers
        divided: dict[Any, dict[Any, Tensor]] = defaultdict(dict)
        for key, p in zip(keys, group["params"], strict=True):
            if (turns := wanted.pop(id(p), None)) and p.grad is not None:
                kind = p.device, p.dtype, steps_taken(self.state, p), self._lineage.get(id(p))
                divided[(*kind, turns)][key] = p
        return divided

    def _drop_stale_buckets(self) -> None:
        """Let go of the memory of those whose tensors have moved on, or left the optimizer."""
        held = {id(p) for group in self.param_groups for p in group["params"]}
        for key, bucket in list(self._buckets.items()):
            if not (held.issuperset(bucket.ids) and bucket.is_intact(self.state)):
                del self._buckets[key]


def _refuse_unsupported(group: Group) -> None:
    for name in ("capturable", "differentiable"):
        if group.get(name):
            raise NotImplementedError(f"fastada.torch does not support {name}=True")
