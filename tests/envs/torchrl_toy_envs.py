"""Apart from `toy_envs`, which worker processes import and which therefore avoids TorchRL."""

import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, OneHot, Unbounded
from torchrl.envs import EnvBase


class BatchedCounter(EnvBase):
    """Counts steps through the TensorDict. Row r ends after 2 + r steps; the reward weighs the action."""

    def __init__(self, batch=(), action=None, scale=1.0):
        super().__init__(batch_size=batch)
        self.observation_spec = Composite(
            count=Unbounded((*batch, 1)), odd=OneHot(2, (*batch, 2)), shape=batch
        )
        action = Categorical(3) if action is None else action
        self.action_spec = action.expand((*batch, *action.shape))
        self.lengths, self.scale = 2 + torch.arange(self.batch_size.numel()).reshape(*batch, 1), scale
        self.reward_spec = Unbounded((*batch, 1))
        self.metadata = {"discount": 0.5}

    def _observe(self, count):
        return TensorDict(count=count, odd=count % 2 == torch.arange(2), batch_size=self.batch_size)

    def _reset(self, tensordict):
        return self._observe(torch.zeros(*self.batch_size, 1))

    def _step(self, tensordict):
        assert self.action_spec.is_in(tensordict["action"])
        count = tensordict["count"] + 1
        action = tensordict["action"].reshape(*self.batch_size, -1)
        reward = self.scale * (action * (1 + torch.arange(action.shape[-1]))).sum(-1, keepdim=True).float()
        return self._observe(count).update({"reward": reward, "done": count >= self.lengths})

    def _set_seed(self, seed):
        pass
