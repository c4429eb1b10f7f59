"""The objective of AIS: networks that predict the reward, and the next observation or information state."""

import math

import torch
from tensordict import TensorDict, TensorDictBase
from torch.nn.functional import smooth_l1_loss
from torch.optim import Adam, Optimizer

from sise_lightning.config.papers import PredictorSettings
from sise_lightning.functional.precision import full_precision
from sise_lightning.losses.base import Metrics, PhaseLoss, StepOptimizer
from sise_lightning.losses.episodes import EpisodeLayout
from sise_lightning.models.encoder import Encoder
from sise_lightning.models.layers import create_mlp
from sise_lightning.models.memory import Memory


class PredictorLoss(PhaseLoss):
    """ψ of AIS section V-A, on a batch of episodes. It predicts the mean of a Gaussian of unit variance."""

    def __init__(self, settings: PredictorSettings, encoder: Encoder, memory: Memory) -> None:
        super().__init__()
        self.settings, self.encoder, self.memory = settings, encoder, memory
        input_size = memory.size + encoder.action_size
        output_size = memory.size if settings.target == "state" else encoder.observations.size
        self.reward_predictor = create_mlp(input_size, settings.hidden, 1, "tanh")
        self.next_predictor = create_mlp(input_size, settings.hidden, output_size, "tanh")

    def create_optimizers(self) -> list[Optimizer]:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.optimizer = Adam(parameters, self.settings.learning_rate, fused=True)
        return [self.optimizer]

    @full_precision
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The negative log-likelihood and the smooth-L1 reward loss, both as means over transitions."""
        batch, settings, rows = tensordict, self.settings, tensordict["source_rows"]
        states = EpisodeLayout(batch).unroll(self.memory)
        inputs = torch.cat([states[rows], self.encoder.encode_action(batch["action"][rows + 1])], 1)
        rewards = batch["reward"][rows + 1] / (self.encoder.reward_scale if settings.scale_rewards else 1)
        # Detached, as the gradient of a target state points to a constant. It can still collapse.
        targets = states.detach() if settings.target == "state" else batch["inputs"]
        predictions = self.next_predictor(inputs)
        errors = predictions - targets[rows + 1, : predictions.shape[1]]
        losses = {
            f"{settings.target}_loss": 0.5 * (errors.square() + math.log(2 * math.pi)).sum(1).mean(),
            "reward_loss": smooth_l1_loss(self.reward_predictor(inputs)[:, 0], rewards),
        }
        return TensorDict(losses, [])

    def update(self, batch: TensorDictBase, step_optimizer: StepOptimizer) -> tuple[TensorDictBase, Metrics]:
        """One gradient step on eq. 19."""
        settings, losses = self.settings, self.forward(batch)
        count = len(batch["source_rows"]) if settings.reduction == "sum" else 1
        weight, prediction_loss = settings.reward_weight, losses[f"{settings.target}_loss"]
        step_optimizer(
            self.optimizer, weight * losses["reward_loss"] + (1 - weight) * count * prediction_loss
        )
        self.memory.constrain()
        return batch, {name: loss.detach() for name, loss in losses.items()}
