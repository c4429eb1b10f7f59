"""What follows training: the choice of agent, the closing evaluation and the report."""

import warnings
from typing import Any

from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.evaluation.returns import evaluate_policy
from sise_lightning.evaluation.summary import summarize_episodes
from sise_lightning.runs.run import CHECKPOINT, REPORT, Run, serialize_agent
from sise_lightning.runs.storage import remove_file
from sise_lightning.training.extension import get_reserved_steps, select_agent
from sise_lightning.training.job import Job
from sise_lightning.utils.errors import InputError, describe_error
from sise_lightning.utils.seeds import Stream, seed_sequence


def _save_final_agent(run: Run, env: BatchedEnv, checkpoint: dict[str, Any]) -> None:
    """Selects and scores the agent, and only then saves it together with its summary."""
    config, previous = run.config, run.summary
    summary = {
        "run": str(run.path),
        "env": config.env,
        "steps": checkpoint["steps"] + run.selection_steps,
        "seconds": checkpoint["seconds"],
        "agent_steps": checkpoint["steps"],
        "selection_steps": run.selection_steps,
        "simulator_steps": checkpoint["simulator_steps"],
    }
    agent, is_replaced = run.agent, False
    if not previous:
        run.update_manifest(summary=summary)  # the agent is finished, even if its evaluation fails
    elif summary["steps"] > previous["steps"]:
        candidate = run.deserialize_agent(checkpoint["agent"], CHECKPOINT)
        max_steps = config.steps - summary["steps"]
        if not checkpoint.get("is_complete"):  # a stopped extension does not spend the rest of its budget
            max_steps = min(max_steps, get_reserved_steps(run, env))
        is_replaced, step_count = select_agent(run, candidate, env, max_steps)
        agent = candidate if is_replaced else agent
        for name in ("steps", "selection_steps", "simulator_steps"):
            summary[name] += step_count
    if previous and not is_replaced:
        summary = previous | summary | {"agent_steps": previous.get("agent_steps", previous["steps"])}
        summary.pop("report", None)

    if config.episodes and summary.get("episodes") != config.episodes:
        assert config.discount is not None
        seed = seed_sequence(config.seed, Stream.EVALUATION_ENVS)
        episodes = evaluate_policy(agent, env, config.episodes, config.discount, seed)
        summary |= summarize_episodes(episodes, env.task, config.discount)
        summary["simulator_steps"] += episodes.step_count

    if any(summary.get(name) != previous.get(name) for name in ("steps", "episodes")):
        remove_file(run.path / REPORT)
    elif (run.path / REPORT).exists():
        summary["report"] = str(run.path / REPORT)
    if is_replaced:
        run.save_agent(serialize_agent(agent), summary=summary, is_extending=False)
    else:
        run.update_manifest(summary=summary, is_extending=False)


def _write_report(run: Run, env: BatchedEnv) -> None:
    """The run is already saved, so a failure here is only a warning."""
    try:
        from sise_lightning.analysis import report
        from sise_lightning.analysis.measurements import save_measurements

        step_count = run.summary["simulator_steps"] + save_measurements(run, env)
        run.update_manifest(summary=run.summary | {"simulator_steps": step_count})
        run.update_manifest(summary=run.summary | {"report": str(report(run))})
    except Exception as error:
        warnings.warn(f"'{run.path}' is saved, but has no report. {describe_error(error)}", stacklevel=4)


def finish_job(job: Job, latest_checkpoint: dict[str, Any] | None, report: bool) -> None:
    """`latest_checkpoint` is None if this job has not trained."""
    checkpoint = latest_checkpoint or job.checkpoint
    if checkpoint is None:
        raise InputError("The module was not trained. Call trainer.fit(module) inside the with block.")
    _save_final_agent(job.run, job.env, checkpoint)
    if report and job.run.config.episodes:
        _write_report(job.run, job.env)
