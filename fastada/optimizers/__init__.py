"""The stateful objects that update arrays in place, and their checkpoints."""

from fastada.optimizers.adadelta import AdaDelta
from fastada.optimizers.adagrad import AdaGrad
from fastada.optimizers.adam import Adam
from fastada.optimizers.jit_rule import JitRule
from fastada.optimizers.optimizer import Optimizer
from fastada.optimizers.rmsprop import RMSProp

__all__ = ["AdaDelta", "AdaGrad", "Adam", "JitRule", "Optimizer", "RMSProp"]
