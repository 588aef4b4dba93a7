"""Keep a model from both tracers, to test the path of finite differences."""

import numpy as np


def hidden(model):
    return lambda x, *p: model(x, *np.frombuffer(np.array(p, float).tobytes()))
