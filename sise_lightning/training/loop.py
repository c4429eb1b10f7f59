"""Trains an agent for a config, in one `Trainer.fit`."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment

from sise_lightning.config.schema import Config
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.envs.registry import make_env
from sise_lightning.training.callbacks.stopping import SignalHandler, StopBroadcaster
from sise_lightning.training.isolation import isolate_learner, isolate_lightning
from sise_lightning.training.ranks import SINGLE_PROCESS, Ranks
from sise_lightning.training.sise_module import SISEModule
from sise_lightning.utils.isolation import restore_caller_dtype
from sise_lightning.utils.seeds import Stream, seed_sequence


@restore_caller_dtype()
def open_training_env(
    config: Config, source: Any, ranks: Ranks = SINGLE_PROCESS, **spaces: Any
) -> BatchedEnv:
    """This rank's copies of `source`, on its device. `spaces` are those that a stored agent expects."""
    assert config.num_envs is not None
    return make_env(
        source,
        config.num_envs,
        seed_sequence(config.seed, Stream.TRAINING_ENVS, ranks.rank),
        args=deepcopy(config.env_args),  # the env may modify its arguments
        step_limit=config.step_limit,
        observe_reward=config.observe_reward,
        device=ranks.get_device(config.trainer),
        workers=config.workers,
        default_discount=config.discount,
        observation_keys=config.observation_keys,
        **spaces,
    )


def train_agent(
    config: Config,
    env: BatchedEnv,
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[Callback] = (),
    ranks: Ranks = SINGLE_PROCESS,
    checkpoint: dict[str, Any] | None = None,
) -> SISEModule:
    """`config` must be resolved. The result holds the latest agent, the losses and the schedule."""
    device, precision = ranks.get_device(config.trainer), config.trainer.precision
    seed = seed_sequence(config.seed, Stream.LEARNER, ranks.rank)
    # Given only its name, Lightning would replace float16 by bfloat16 on a CPU.
    plugins: list[Any] = [] if precision == "32-true" else [MixedPrecision(precision, device.type)]
    if ranks.size == 1:  # the strategy of several ranks has its own
        plugins.append(LightningEnvironment())
    with (
        isolate_learner(seed, config.trainer.threads, device),
        isolate_lightning(ranks.rank) as root_directory,
    ):
        module = SISEModule(config, env, ranks, checkpoint)
        Trainer(
            accelerator=device.type,
            strategy=ranks.create_strategy(device),
            devices=1,
            num_nodes=ranks.size,
            plugins=plugins,
            default_root_dir=root_directory,
            max_epochs=-1,
            max_steps=config.trainer.max_steps or -1,
            logger=list(loggers) or False,
            callbacks=[SignalHandler(), *callbacks, StopBroadcaster(ranks)],
            enable_model_summary=False,
            enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        ).fit(module)
    return module
