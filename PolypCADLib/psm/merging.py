"""Several candidates on one polyp become one finding."""

import numpy as np

_LEAST_REACH_MM = 3.5
_CREDIBLE = 0.4
"""A candidate may give the group's outline if it scores at least this share of the best."""


def merge_candidates(
    centers: np.ndarray, sizes_mm: np.ndarray, scores: np.ndarray, overlaps: np.ndarray
) -> list[tuple[int, int]]:
    """For each group, best first: the candidate that gives its score, and the one that gives its outline.

    The most probable candidate may be just one lobe, so the outline is that with the best expected overlap.
    """
    apart = np.linalg.norm(centers[:, None] - centers, axis=-1)
    holds = apart < np.maximum(sizes_mm / 2 + 1, _LEAST_REACH_MM)[:, None]
    free, groups = np.ones(len(scores), bool), []
    for best in np.argsort(-scores, kind="stable"):
        if free[best]:
            credible = free & holds[:, best] & (scores >= _CREDIBLE * scores[best])
            outline = np.where(credible, overlaps, -np.inf).argmax()
            free &= ~(holds[best] | holds[outline] | credible)
            groups.append((int(best), int(outline)))
    return groups
