"""How far apart a program's linked variables lie, which decides what can be factored."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee


def bandwidth(matrix: sp.csr_array) -> float:
    """The mean reach of a row, once the columns are lined up to make it short.

    It is about 1 for a single queue, √n for a grid, and n for a random graph. Hubs, such as the
    gain or the state after a replacement, do not count: a factorisation leaves them to the end.
    """
    uses = np.bincount(matrix.indices, minlength=matrix.shape[1])
    pattern = matrix[:, (uses > 0) & (uses <= 10 * np.median(uses))]
    pattern = pattern[np.diff(pattern.indptr) > 0]
    if not pattern.nnz:
        return 0.0
    first = pattern.indices[pattern.indptr[:-1]].repeat(np.diff(pattern.indptr))
    links = sp.csr_array((np.ones(pattern.nnz), (first, pattern.indices)), (pattern.shape[1],) * 2)
    place = np.argsort(reverse_cuthill_mckee(links))[pattern.indices]
    reach = np.maximum.reduceat(place, pattern.indptr[:-1]) - np.minimum.reduceat(
        place, pattern.indptr[:-1]
    )
    return float(reach.mean())
