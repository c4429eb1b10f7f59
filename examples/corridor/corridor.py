import gymnasium
from gymnasium.spaces import Discrete

HALLWAY, JUNCTION = 2, 3


class Corridor(gymnasium.Env):
    """A sign at the entrance says which way to turn at the far end."""

    def __init__(self, length=3):
        self.length = length
        self.observation_space = Discrete(4)  # sign says left, sign says right, hallway, junction
        self.action_space = Discrete(2)  # left, right
        self.metadata = {"discount": 0.95}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = int(self.np_random.integers(2))
        self.position = 0
        return self.sign, {}

    def step(self, action):
        if self.position == self.length:
            return JUNCTION, 1.0 if action == self.sign else -1.0, True, False, {}
        self.position += 1
        return JUNCTION if self.position == self.length else HALLWAY, 0.0, False, False, {}
