"""Scores the deployed policy during training. Nothing is learned or chosen from these episodes."""

import math
import time

from lightning.pytorch import Callback, LightningModule, Trainer

from sise_lightning.agent import Agent
from sise_lightning.config.schema import Config
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.evaluation.returns import evaluate_policy, get_scoring_horizon
from sise_lightning.training.sise_module import SISEModule
from sise_lightning.utils.seeds import Stream, seed_sequence

FINITE_EPISODES, OTHER_EPISODES = 200, 10
FREE_SECONDS, SHARE_OF_TRAINING = 2.0, 0.2  # all scoring so far may take their sum
NEGLIGIBLE_WEIGHT = 0.005  # where only the discounted value counts, episodes end at this discount factor


class LearningCurve(Callback):
    """Adds `deployed_return` and `deployed_discounted_return` to some rounds' metrics. List it first.

    Only a tensor env is scored: any other would need more instances than `num_envs`, so its curve comes from
    the validation episodes.
    """

    def __init__(self, config: Config, env: BatchedEnv) -> None:
        assert config.discount is not None
        self.config, self.env, self.discount, task = config, env, config.discount, env.task
        self.episodes = min(config.episodes or 0, OTHER_EPISODES if task.model is None else FINITE_EPISODES)
        self.point_count = config.trainer.curve_points if self.episodes and env.is_tensor_env else 0
        self.step_limit = self.horizon = get_scoring_horizon(task, self.discount)
        if task.score == "discounted" and 0 < self.discount < 1:
            self.step_limit = min(self.horizon, math.ceil(math.log(NEGLIGIBLE_WEIGHT, self.discount)))
        self.last_point, self.step_count = 0, 0
        self.total_seconds, self.last_seconds = 0.0, 0.0

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, SISEModule)
        if not self.point_count or not module.round_metrics:
            return
        # The square root puts more points early, where the curve changes most.
        point = int(self.point_count * (module.schedule.step_count / self.config.steps) ** 0.5)
        is_due = point > self.last_point or trainer.should_stop
        available_seconds = FREE_SECONDS + SHARE_OF_TRAINING * module.seconds - self.total_seconds
        if not is_due or available_seconds <= self.last_seconds:
            return
        self.last_point, start_time = point, time.monotonic()
        module.log_round_metrics(self._score_agent(module.agent))
        self.last_seconds = time.monotonic() - start_time
        self.total_seconds += self.last_seconds

    def _score_agent(self, agent: Agent) -> dict[str, float]:
        # Every point uses the same random numbers, which are not those of the closing evaluation.
        seed = seed_sequence(self.config.seed, Stream.EVALUATION_ENVS, rank=1)
        result = evaluate_policy(
            agent, self.env, self.episodes, self.discount, seed, step_limit=self.step_limit
        )
        self.step_count += result.step_count
        scores = {"deployed_discounted_return": float(result.discounted_returns.mean())}
        if self.step_limit == self.horizon:
            scores["deployed_return"] = float(result.returns.mean())
        return scores
