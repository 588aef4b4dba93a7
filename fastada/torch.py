"""Drop-in replacements for the optimizers of the same names in ``torch.optim``."""

from fastada.interop.torch.optimizers import Adadelta, Adagrad, Adam, AdamW, RMSprop

__all__ = ["Adadelta", "Adagrad", "Adam", "AdamW", "RMSprop"]
