"""Settings of the two papers' methods and of their baselines. Defaults are the printed values."""

from typing import Annotated, Literal

from pydantic import Field

from sise_lightning.config.base import Count, Fraction, NonNegative, Positive, Settings

Width = Annotated[int, Field(ge=1, le=2048)]


class EchoStateSettings(Settings):
    kind: Literal["echo-state"] = "echo-state"
    units: Width = 16
    """Recurrent units."""
    leak: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """Initial leak rate, which all units share."""
    learn_leak: bool = True
    """Whether the leak rate is trained."""
    activation: Literal["relu", "tanh", "sigmoid"] = "relu"
    """Of the units."""
    first_mean: float = 0.0
    """Mean of the state before an episode. A deployed agent starts at the mean."""
    first_deviation: NonNegative = 0.1
    """Standard deviation of that state while Algorithm 1 fits."""


class RecurrentSettings(Settings):
    kind: Literal["recurrent"] = "recurrent"
    cell: Literal["rnn", "gru", "lstm"] = "gru"
    """The recurrent cell."""
    units: Width = 5
    """Width of the cell."""
    embedding: Annotated[int, Field(ge=0, le=2048)] = 5
    """Width of a tanh layer before the cell; 0 omits the layer."""


class WindowSettings(Settings):
    kind: Literal["window"] = "window"
    length: Annotated[int, Field(ge=1, le=256)] = 4
    """Number of inputs kept."""


class BeliefSettings(Settings):
    kind: Literal["belief"] = "belief"
    states: Count | None = None
    """Number of hidden states of the finite POMDP. Taken from the environment."""


class ScalarDensitySettings(Settings):
    kind: Literal["scalar-density"] = "scalar-density"
    kernel: Literal["smooth-l1", "gaussian"] = "smooth-l1"
    """`smooth-l1` is exp(-smooth L1 distance)."""
    state_bandwidth: Positive | None = None
    """b_S. Default: chosen before each fit, by held-out likelihood."""
    action_bandwidth: Positive | None = None
    """b_u, on one-hot choices or values in [-1, 1]. Default: chosen in the same way."""
    observation_bandwidth: Positive | None = None
    """b_o, in standard deviations of each continuous column. Default: the normal reference rule."""
    reward_bandwidth: Positive | None = None
    """b_r, in standard deviations of the reward. Default: the normal reference rule."""
    floor: Positive = 1e-3
    """ξ, added to each density."""
    learning_rate: Positive = 0.05
    """Adam's learning rate."""
    queries: Count = 256
    """Anchors whose draws are scored in each gradient step, against all the anchors."""
    pass_steps: Count = 10
    """Gradient steps in each pass of Algorithm 1."""
    most_passes: Count = 5
    """Maximum number of passes in one fit."""
    tolerance: NonNegative = 0.01
    """ϑ: Algorithm 1 stops when a pass moves the weights by at most this, root mean square."""


class PredictorSettings(Settings):
    kind: Literal["ais"] = "ais"
    target: Literal["state", "observation"] = "state"
    """What is predicted beside the reward: the next information state, or the next observation."""
    hidden: Width = 5
    """Width of the predictor."""
    reward_weight: Fraction = 10 / 11
    """λ, the weight of the reward loss. The prediction loss has weight 1 - λ."""
    reduction: Literal["sum", "mean"] = "sum"
    """Reduction of the prediction loss over a batch. The reward loss is always a mean."""
    scale_rewards: bool = False
    """Predict rewards in units of their standard deviation under random actions."""
    learning_rate: Positive = 0.1
    """Adam's learning rate."""


class StochasticControlSettings(Settings):
    hidden: Width
    activation: Literal["relu", "tanh"]
    inverse_temperature: Positive = 1.0
    """τ of the softmax over discrete actions."""
    deviation: Positive = 1.0
    """Standard deviation of the Gaussian over continuous actions, whose bounds are at -1 and 1."""
    randomness: NonNegative = 0.0
    """Weight of the KL divergence from a uniform policy, or a zero-mean Gaussian. Neither paper has it."""
    scale_rewards: bool = False
    """Measure rewards in units of their standard deviation under random actions."""


class OnlineActorCriticSettings(StochasticControlSettings):
    kind: Literal["online-actor-critic"] = "online-actor-critic"
    hidden: Width = 16
    """Width of the hidden layers."""
    activation: Literal["relu", "tanh"] = "relu"
    """Of the hidden layers."""
    learning_rate: Positive = 0.005
    """Learning rate of the policy."""
    critic_learning_rate: Positive = 0.05
    """Learning rate of the critic."""
    decay_updates: Count | None = None
    """With n: after t updates the actor's rate is divided by 1 + t/n, the critic's by that to the 2/3."""


class ReinforceSettings(StochasticControlSettings):
    kind: Literal["reinforce"] = "reinforce"
    hidden: Width = 5
    """Width of the hidden layers."""
    activation: Literal["relu", "tanh"] = "tanh"
    """Of the hidden layers."""
    learning_rate: Positive = 0.08
    """Learning rate of the policy."""
    baseline: Literal["none", "state", "history"] = "none"
    """A value learned from the information state, or by an LSTM of its own from the history."""
    critic_learning_rate: Positive | None = None
    """Learning rate of the baseline. Default: the policy's."""
    trace: Fraction = 1.0
    """λ of the returns. Below 1 they bootstrap from the baseline, which makes this an actor-critic."""
    train_memory: bool = False
    """Whether the policy gradient also trains the memory."""


class OnPolicyScheduleSettings(Settings):
    annealing: Fraction = 0.0
    """Final fraction of the budget over which all learning rates fall linearly to 0. Neither paper has it."""


class AlternatingSettings(OnPolicyScheduleSettings):
    kind: Literal["alternating"] = "alternating"
    alternations: Annotated[int, Field(ge=1, le=1000)] = 5
    """How often Algorithm 1 and then Algorithm 2 run."""
    anchors: Annotated[int, Field(ge=2, le=50_000)] = 3000
    """N. It and `draws` are scaled down to fit the budget."""
    draws: Count = 200
    """L. More than 1 needs an environment that can be branched."""
    fitting_share: Annotated[float, Field(gt=0, le=0.9)] = 0.5
    """The maximum fraction of the budget that Algorithm 1 may spend."""
    batch: Annotated[int, Field(ge=1, le=100_000)] = 2000
    """Steps in each rollout of the policy search."""


class IterationsSettings(OnPolicyScheduleSettings):
    kind: Literal["iterations"] = "iterations"
    batch: Annotated[int, Field(ge=1, le=100_000)] = 300
    """B: steps in each iteration, over all copies of the environment."""
    exploration: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    """Initial fraction of the budget that fits the memory on random actions; the objective then stops.
    With 0, memory and policy learn together."""
