"""Independent random streams from one seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    LEARNER = 0
    TRAINING_ENVS = 1
    EVALUATION_ENVS = 2
    SELECTION_ENVS = 3


def seed_sequence(seed: int, stream: Stream, rank: int = 0, steps: int = 0) -> np.random.SeedSequence:
    """`steps` selects a new stream for an env that is reset when a run resumes at that step."""
    return np.random.SeedSequence(seed, spawn_key=(int(stream), rank, *([steps] if steps else [])))
