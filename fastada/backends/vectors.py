"""The two words in which the solver describes work on vectors.

A vector operation takes the work array, then scalars. It loops over `lanes`, and returns
nothing or sums over that loop. One thread can then run all lanes, or a GPU can share them
out and add up what its threads return.
"""

import numpy as np

from fastada.backends.linking import marked

vector_op = marked(vector_op=True)
# The same, where the order of additions is free, which lets a CPU vectorise the sums.
summing_op = marked(vector_op=True, reorder_sums=True)


@marked(inline=True)
def lanes(work: np.ndarray) -> range:
    """Return the columns of `work` that the calling thread handles."""
    return range(work.shape[1])
