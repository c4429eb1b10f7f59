"""Values for the settings that adapt to the spaces and the budget."""

import math
from typing import Any

from sise_lightning.config.base import Settings
from sise_lightning.config.schema import Config
from sise_lightning.config.sizing import get_default_num_envs, get_default_sizes
from sise_lightning.envs.simulator import Task
from sise_lightning.models.builders import build_encoder, get_memory_input_size

DEFAULT_DISCOUNT = 0.98


def _fill_unset[Section: Settings](section: Section, **defaults: Any) -> Section:
    unset = {name: value for name, value in defaults.items() if getattr(section, name, value) is None}
    return section.model_copy(update=unset)


def resolve_num_envs(config: Config, episode_length: int | None = None) -> int:
    """The number of envs of each rank. Give `episode_length` only where copies of the env cost nothing."""
    if config.num_envs:
        return config.num_envs
    if config.schedule.kind == "interleaved":
        count = get_default_num_envs(config.steps, episode_length)
    else:
        count = min(64, max(4, round((config.steps / 125) ** 0.5)))
    return max(config.workers, math.ceil(count / config.trainer.ranks))


def resolve_config(config: Config, task: Task) -> Config:
    """`config` with a value for each setting that adapts to the spaces and the budget."""
    default_discount = DEFAULT_DISCOUNT if task.discount is None else task.discount
    discount = default_discount if config.discount is None else config.discount
    # A run's own config.yaml lists the default discount too, and must reproduce that run.
    is_resolved = None not in (config.episodes, config.observe_reward, getattr(config.control, "hidden", 0))
    is_discount_given = config.discount is not None and not (is_resolved and discount == default_discount)
    config = _fill_unset(
        config,
        episodes=100 if task.model is None else 1000,
        discount=discount,
        step_limit=task.step_limit if task.model is None else task.model.get_horizon(discount),
        observe_reward=task.observe_reward,
        num_envs=resolve_num_envs(config),
    )
    input_size = get_memory_input_size(config, build_encoder(config, task.observations, task.actions))
    sizes = get_default_sizes(config.steps, input_size, task.actions)
    critic_discount = discount if task.score == "discounted" or is_discount_given else None
    memory = _fill_unset(config.memory, units=sizes.units, delays=sizes.delays)
    control = config.control
    if control.kind == "actor-critic":
        control = _fill_unset(control, hidden=sizes.hidden, discount=critic_discount)
    return config.model_copy(update={"memory": memory, "control": control})
