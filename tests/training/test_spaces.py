import numpy as np
import pytest
from envs.toy_envs import Counter
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import sise_lightning


@pytest.mark.parametrize("space", [MultiDiscrete([3, 3]), Box(np.float32([0, -5]), np.float32([1, -3]))])
def test_training_and_evaluation_act_within_the_space(space):
    class Composite(Counter):
        def __init__(self):
            super().__init__(length=5, edit=lambda _, *rest: (self.observation_space.sample(), *rest))
            self.action_space = space
            self.observation_space = Dict(
                a=Tuple([Discrete(3), Discrete(2)]), b=MultiDiscrete([2, 4]), c=Box(-1, 1, (2,))
            )

        def reset(self, **options):
            super().reset(**options)
            return self.observation_space.sample(), {}

        def step(self, action):
            received.append(action)
            return super().step(action)

    received = []
    sise_lightning.fit(
        Composite, steps=1000, episodes=4, control={"effort": 0.1}, progress=False, report=False
    )
    assert len(received) > 900 and all(action.shape == (2,) and action in space for action in received)
