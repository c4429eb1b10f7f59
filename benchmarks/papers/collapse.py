"""Measures whether the information state of AIS collapses to a constant, and the effect on the return."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from matplotlib.figure import Figure

from benchmarks import format_table
from benchmarks.papers.figures import Experiment, Method
from benchmarks.papers.runs import Results
from sise_lightning.analysis.style import COLORS, create_figure, label_x_axis
from sise_lightning.data.collector import RolloutCollector
from sise_lightning.envs.registry import make_env
from sise_lightning.models.stochastic_policy import StochasticPolicy
from sise_lightning.training.sise_module import SISEModule

EPISODE_COUNT, EPISODE_LENGTH = 100, 100  # at a discount of 0.95, later steps have 0.6% of the weight
ROUND_INTERVAL = 5
METRIC_LABELS = {
    "state_std": "state deviation",
    "sampling_return": "sampling policy's return",
    "greedy_return": "greedy policy's return",
}


class StateProbe(Callback):
    """Logs the keys of `METRIC_LABELS`, from separate episodes. It does not affect training."""

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        assert isinstance(module, SISEModule) and isinstance(module.agent.policy, StochasticPolicy)
        schedule, config, policy = module.schedule, module.config, module.agent.policy
        is_due = schedule.is_round_finished and trainer.current_epoch % ROUND_INTERVAL == 0
        if not (is_due or schedule.is_finished):
            return
        assert config.discount is not None
        discounts, metrics = config.discount ** torch.arange(EPISODE_LENGTH), {}
        with torch.random.fork_rng(devices=[]):
            for name, select_action in (("greedy_return", policy), ("sampling_return", policy.sample)):
                env = make_env(config.env, EPISODE_COUNT, np.random.SeedSequence(0))
                collector = RolloutCollector(env, module.agent, select_action, EPISODE_COUNT)
                rollout = collector.rollout(EPISODE_LENGTH)
                metrics[name] = (rollout["next", "reward"][..., 0] @ discounts).mean()
        # The first half is omitted: even a constant state takes some steps to leave its initial value.
        metrics["state_std"] = rollout["state"][:, EPISODE_LENGTH // 2 :].var((0, 1)).sum().sqrt()
        module.log_round_metrics(metrics)


def _read_measurements(results: Results) -> dict[Method, list[pd.DataFrame]]:
    return {
        method: [run.metrics.set_index("steps")[list(METRIC_LABELS)].dropna() for run in runs]
        for (method, _), runs in results.items()
    }


def format_collapse_table(results: Results) -> str:
    """Each cell has the mean over the second half of training, as the median and range over seeds."""
    rows = []
    for method, tables in _read_measurements(results).items():
        step_count = tables[0].index[-1]
        means = pd.DataFrame([table.loc[step_count / 2 :].mean() for table in tables])
        cells = [
            "{0:{3}} ({1:{3}} to {2:{3}})".format(*column.quantile([0.5, 0, 1]), number_format)
            for (_, column), number_format in zip(means.items(), (".3f", ".2f", ".2f"), strict=True)
        ]
        rows.append([method.variant, method.name, f"{step_count:,}", str(len(tables)), *cells])
    header = ["Settings", "Change", "Steps", "Seeds", "State deviation", "Sampling policy", "Greedy policy"]
    return format_table(header, rows)


def plot_collapse(experiment: Experiment, results: Results) -> Figure:
    """A row of panels for each variant, and a line for each method's first seed."""
    measurements, variants = _read_measurements(results), experiment.plotted_variants
    with create_figure(len(variants) * len(METRIC_LABELS), size=(3.6, 2.9)) as (figure, panels):
        panel_iterator = iter(panels)
        for variant in variants:
            methods = [method for method in measurements if method.variant == variant]
            for (metric, label), axes in zip(METRIC_LABELS.items(), panel_iterator, strict=False):
                for method, color in zip(methods, COLORS, strict=False):
                    axes.plot(measurements[method][0][metric], color=color, label=method.name)
                axes.set(title=f"{variant} settings", ylabel=label)
                label_x_axis(axes)
                if metric == "state_std" and methods:
                    axes.set_yscale("log")
                elif metric == "sampling_return" and methods:
                    axes.legend(loc="lower right", fontsize="small")
                if metric != "state_std":
                    axes.set_ylim(0, 4)
    return figure
