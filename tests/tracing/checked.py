"""Record a model and check the record, as a fit does."""

import numpy as np

from fastada.tracing.elementwise.check import require_agreement
from fastada.tracing.elementwise.model import record


def trace(model, x, parameters):
    x, parameters = np.array(x, float), np.array(parameters, float)
    traced = record(model, x.shape[:-1], len(parameters))
    require_agreement(model, traced.evaluator(x), x, parameters)
    return traced
