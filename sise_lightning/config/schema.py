"""Every setting, with its type, range, default and meaning."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args

from pydantic import Field, ValidationInfo, field_validator, model_validator

from sise_lightning.config.base import Count, Settings
from sise_lightning.config.combinations import find_conflict
from sise_lightning.config.env_args import copy_storable
from sise_lightning.config.papers import (
    AlternatingSettings,
    BeliefSettings,
    EchoStateSettings,
    IterationsSettings,
    OnlineActorCriticSettings,
    PredictorSettings,
    RecurrentSettings,
    ReinforceSettings,
    ScalarDensitySettings,
    WindowSettings,
)
from sise_lightning.config.plugins import (
    PLUGIN_GROUPS,
    DefaultEncoderSettings,
    PluginSettings,
    parse_plugin_section,
)
from sise_lightning.config.sise import (
    ActorCriticSettings,
    InterleavedSettings,
    KernelDensitySettings,
    NoMemorySettings,
    NoObjectiveSettings,
    ReservoirSettings,
)
from sise_lightning.config.trainer import TrainerSettings

EncoderSettings = DefaultEncoderSettings | PluginSettings
MemorySettings = (
    ReservoirSettings
    | NoMemorySettings
    | EchoStateSettings
    | RecurrentSettings
    | WindowSettings
    | BeliefSettings
    | PluginSettings
)
ObjectiveSettings = (
    KernelDensitySettings | NoObjectiveSettings | ScalarDensitySettings | PredictorSettings | PluginSettings
)
ControlSettings = ActorCriticSettings | OnlineActorCriticSettings | ReinforceSettings | PluginSettings
ScheduleSettings = InterleavedSettings | AlternatingSettings | IterationsSettings


class Config(Settings):
    env: str = "tiger"
    """A plugin's name, a .pomdp file, gym:ID or module:callable."""
    env_args: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the environment."""
    observation_keys: Annotated[list[str], Field(min_length=1)] | None = None
    """The keys of a TorchRL env that the agent observes, with dots in nested ones. Default: `observation`
    if the env has that key, else all of them."""
    steps: Annotated[int, Field(ge=1000)] = 20_000
    """Hard budget of simulator steps that influence the saved agent, validation episodes included."""
    seed: Annotated[int, Field(ge=0)] = 0
    """On a CPU, the same seed gives the same agent."""
    episodes: Annotated[int, Field(ge=0)] | None = None
    """Fresh episodes that score the agent; 0 skips them, the learning curve and the report.
    Default: 1,000 for a finite POMDP, else 100."""
    discount: Annotated[float, Field(ge=0, le=1)] | None = None
    """Of the discounted return; if given, also the critic's. Default: the environment's own, else 0.98."""
    step_limit: Count | None = None
    """Episodes are cut here. Default: the environment's own limit."""
    observe_reward: bool | None = None
    """Whether the memory reads rewards. Default: no, unless the environment declares it."""
    num_envs: Count | None = None
    """Copies of the environment. Default: 1 to 64, by the budget and the length of episodes."""
    workers: Annotated[int, Field(ge=0)] = 0
    """Processes that step a slow Gymnasium or TorchRL environment."""
    encoder: EncoderSettings = Field(DefaultEncoderSettings(), discriminator="kind")
    memory: MemorySettings = Field(ReservoirSettings(), discriminator="kind")
    objective: ObjectiveSettings = Field(KernelDensitySettings(), discriminator="kind")
    control: ControlSettings = Field(ActorCriticSettings(), discriminator="kind")
    schedule: ScheduleSettings = Field(InterleavedSettings(), discriminator="kind")
    trainer: TrainerSettings = TrainerSettings()

    @field_validator("env_args", mode="before")
    @classmethod
    def _copy_env_args(cls, env_args: Any) -> Any:
        return copy_storable(env_args)

    @field_validator("observation_keys", mode="before")
    @classmethod
    def _wrap_single_key(cls, keys: Any) -> Any:
        return [keys] if isinstance(keys, str) else keys

    @field_validator(*PLUGIN_GROUPS, mode="before")
    @classmethod
    def _parse_part(cls, values: Any, info: ValidationInfo) -> Any:
        section = str(info.field_name)
        if isinstance(values, Settings):
            return values
        if not isinstance(values, Mapping):
            raise ValueError("it should be a kind, a class (not an instance) or a mapping of settings")
        is_built_in = str(values.get("kind")) in get_section_kinds(section)
        return values if is_built_in else parse_plugin_section(section, values)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if problem := find_conflict(self):
            raise ValueError(problem)
        return self


def get_section_kinds(section: str) -> dict[str, type[Settings]]:
    """The built-in settings classes of `section`, by kind."""
    classes = get_args(Config.model_fields[section].annotation)
    return {
        cls.model_fields["kind"].default: cls
        for cls in classes
        if "kind" in getattr(cls, "model_fields", {}) and cls is not PluginSettings
    }
