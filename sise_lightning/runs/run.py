"""The run directory: what `fit` writes, and how it is opened again."""

import hashlib
import io
import math
from functools import cached_property
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sise_lightning.config.loading import dump_config, make_config, parse_settings
from sise_lightning.config.migrations import get_legacy_sections, migrate_settings
from sise_lightning.config.plugins import PLUGIN_GROUPS, get_kind_name
from sise_lightning.config.schema import Config
from sise_lightning.config.yaml_format import MAX_SIZE
from sise_lightning.runs import storage
from sise_lightning.utils.errors import InputError, create_name_error
from sise_lightning.utils.json_format import dump_json

if TYPE_CHECKING:
    import pandas as pd

    from sise_lightning.agent import Agent

FORMAT = 3
LIBRARIES = ("sise-lightning", "torch", "lightning", "torchrl", "tensordict", "gymnasium", "numpy")
MANIFEST, CONFIG, METRICS, AGENT = "run.json", "config.yaml", "metrics.csv", "agent.pt"
CHECKPOINT, LOGS = "checkpoint.pt", "logs"
REPORT, MEASUREMENTS, ONNX_MODEL = "report.html", "measurements.json", "agent.onnx"
_OPTIONAL_COUNTS = ("selection_steps", "simulator_steps", "mean_length")


def serialize_agent(agent: Agent) -> dict[str, Any]:
    """What `agent.pt` holds: a copy of the agent as tensors and plain data."""
    from sise_lightning.envs.space_data import space_to_data
    from sise_lightning.runs.migrations import is_legacy_agent

    return {
        "architecture": "legacy" if is_legacy_agent(agent) else "current",
        "has_action_mask": agent.has_action_mask,
        "torchrl_layout": agent.torchrl_layout,
        "observation_space": space_to_data(agent.observation_space),
        "action_space": space_to_data(agent.action_space),
        "weights": storage.move_to_cpu(agent.state_dict(), copy=True),
    }


def _read_manifest(directory: Path) -> dict[str, Any]:
    path = directory / MANIFEST
    match manifest := storage.read_json(path, MAX_SIZE):
        case {"format": int(stored_format)} if stored_format > FORMAT:
            raise InputError(
                f"'{directory}' has format {stored_format}; this release reads up to {FORMAT}. Upgrade."
            )
        case {"format": int(), "pending": {"agent_hash": agent_hash, "entries": dict(entries)}}:
            del manifest["pending"]
            if storage.hash_file(directory / AGENT) == agent_hash:
                manifest |= entries
        case {"format": int()}:
            pass
        case _:
            raise InputError(f"'{path}' is damaged: it has no format.")
    for name in ("summary", "asked_schedule"):
        if not isinstance(manifest.get(name, {}), dict):
            raise InputError(f"'{path}' is damaged: its {name} is not an object.")
    if "migration" in manifest:
        match manifest["migration"]:
            case {"format": int(), "steps": int(), "legacy_sections": dict()}:
                pass
            case _:
                raise InputError(f"'{path}' is damaged: its migration is incomplete.")
    if summary := manifest.get("summary"):
        counts = (summary.get("steps"), *(summary.get(name, 0) for name in _OPTIONAL_COUNTS))
        if not all(isinstance(count, int | float) and 0 <= count < math.inf for count in counts):
            raise InputError(f"'{path}' is damaged: a step count in its summary is invalid.")
    return manifest


class Run:
    """A run directory. Opening one reads data only: it imports no environment and runs no stored code.

    `part_classes` are those that `fit` was given, such as `memory=MyMemory`, since a run stores only names.
    """

    def __init__(self, path: str | PathLike[str], **part_classes: type) -> None:
        self.path = Path(path).expanduser()
        self.part_classes: dict[str, type] = (
            path.part_classes if isinstance(path, Run) else {}
        ) | part_classes
        for section in part_classes.keys() - PLUGIN_GROUPS.keys():
            raise create_name_error("part", section, PLUGIN_GROUPS)
        if not self.path.is_dir():
            if self.path.exists():
                raise InputError(f"'{path}' is a file; give the run's directory.")
            raise create_name_error(
                "run", str(path), (str(file.parent) for file in self.path.parent.glob(f"*/{MANIFEST}"))
            )
        if not (self.path / MANIFEST).exists():
            raise InputError(f"'{path}' is not a run directory: it has no {MANIFEST}.")
        self.manifest = _read_manifest(self.path)

    @classmethod
    def create(cls, path: Path, config: Config, **manifest_entries: Any) -> Run:
        """`config` must be resolved. The manifest is written first: it marks the directory as a run's."""
        manifest = {"format": FORMAT, "versions": {library: version(library) for library in LIBRARIES}}
        storage.write_atomically(path / MANIFEST, dump_json(manifest | manifest_entries, indent=2))
        storage.write_atomically(path / CONFIG, dump_config(config))
        return cls(path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    @cached_property
    def _stored_settings(self) -> dict[str, Any]:
        path = self.path / CONFIG
        settings = parse_settings(storage.read_file(path, MAX_SIZE), path, is_stored=True)
        # Defaults must not replace the settings of a truncated file. The trainer's section is written last.
        if settings.get("discount") is None or "trainer" not in settings:
            raise InputError(f"'{path}' is damaged: some of its settings are missing.")
        return settings

    @cached_property
    def config(self) -> Config:
        """For a run of the replaced learner, the settings with which it is resumed."""
        settings = self._stored_settings
        is_legacy = self.original_format < 3
        try:
            config = make_config(None, migrate_settings(settings) if is_legacy else settings)
        except InputError as error:
            problem = "is damaged, or names a plugin that is not installed"
            raise InputError(f"'{self.path / CONFIG}' {problem}. {error}") from error
        for section, part_class in self.part_classes.items():
            stored_kind = config.model_dump()[section]["kind"]
            if not isinstance(part_class, type) or get_kind_name(part_class) != stored_kind:
                raise InputError(
                    f"'{self.path}' was trained with {section} '{stored_kind}', not {part_class!r}."
                )
        return make_config(config, self.part_classes) if self.part_classes else config

    @property
    def original_format(self) -> int:
        """The format in which the run was created."""
        return self.manifest.get("migration", self.manifest)["format"]

    @property
    def legacy_sections(self) -> dict[str, Any]:
        """The method's original settings if the run began with the replaced learner, else nothing."""
        if "migration" in self.manifest:
            return get_legacy_sections(self.manifest["migration"]["legacy_sections"])
        return get_legacy_sections(self._stored_settings) if self.original_format < 3 else {}

    @property
    def learner(self) -> Literal["current", "legacy", "both"]:
        """Which learner spent the steps of `summary`."""
        legacy_steps = self.manifest.get("migration", {}).get("steps", math.inf)
        if not (self.legacy_sections and legacy_steps):
            return "current"
        return "both" if self.summary.get("steps", 0) > legacy_steps else "legacy"

    @property
    def summary(self) -> dict[str, Any]:
        """What `fit --json` printed for the agent in `agent.pt`; empty until the run has first finished."""
        return self.manifest.get("summary", {})

    @property
    def is_finished(self) -> bool:
        """False also while an extension is pending, when `summary` describes the earlier agent."""
        return bool(self.summary) and not self.manifest.get("is_extending")

    @property
    def selection_steps(self) -> int:
        """The part of the budget that compared agents at the end of extensions."""
        return self.summary.get("selection_steps", 0)

    @property
    def fingerprint(self) -> Any:
        """Identifies the problem that the run was trained on; None where the run does not record it."""
        return self.manifest.get("fingerprint")

    @property
    def metrics(self) -> pd.DataFrame:
        """The rows of `metrics.csv`."""
        import pandas as pd

        content = storage.read_file(self.path / METRICS)
        try:
            return pd.read_csv(io.BytesIO(content))
        except ValueError as error:
            raise InputError(f"Cannot read '{self.path / METRICS}': {error}.") from error

    @cached_property
    def agent(self) -> Agent:
        if not self.summary and not (self.path / AGENT).exists():
            raise InputError(
                f"'{self.path}' has no {AGENT} yet. If its fit has stopped, continue it with --resume."
            )
        return self.deserialize_agent(storage.load_tensors(self.path / AGENT), AGENT)

    def deserialize_agent(self, record: Any, file_name: str) -> Agent:
        """The inverse of `serialize_agent`, for a `record` from this run's file `file_name`."""
        import torch

        from sise_lightning.envs.space_data import space_from_data
        from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
        from sise_lightning.runs.agent_builder import build_agent
        from sise_lightning.runs.migrations import build_legacy_agent, migrate_weights
        from sise_lightning.utils.isolation import isolate_torch_state

        config, path = self.config, self.path / file_name
        for section in ("encoder", "memory", "control"):  # a missing class is no fault of the file
            if (settings := getattr(config, section)).kind == "plugin":
                settings.load_class(section)
        try:
            with isolate_torch_state(), torch.random.fork_rng(devices=[]):
                observations = ObservationCodec(space_from_data(record["observation_space"]))
                actions = ActionCodec(space_from_data(record["action_space"]))
                if self.original_format < 3:
                    record = {"architecture": "legacy"} | record
                match record["architecture"]:
                    case "current":
                        agent = build_agent(config, observations, actions, bool(record["has_action_mask"]))
                    case "legacy":
                        agent = build_legacy_agent(config, observations, actions)
                    case unknown:
                        raise ValueError(f"its architecture {unknown!r:.50} is unknown")
                agent.torchrl_layout = dict(record.get("torchrl_layout", {}))
                agent.load_state_dict(migrate_weights(agent, record["weights"], self.original_format))
        except (LookupError, TypeError, ValueError, RuntimeError, AttributeError, AssertionError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"'{path}' does not hold the agent that {CONFIG} describes: {cause}") from error
        for name, weight in agent.state_dict().items():
            if not weight.isfinite().all():
                raise InputError(f"'{path}' is damaged: {name} holds NaN or infinity.")
        return agent.requires_grad_(False).eval()

    def save_agent(self, record: dict[str, Any], **manifest_entries: Any) -> None:
        """Replaces `agent.pt` and `manifest_entries` in one transaction, and removes the derived files."""
        content = storage.serialize_tensors(record)
        for name in (REPORT, MEASUREMENTS, ONNX_MODEL):
            storage.remove_file(self.path / name)
        if manifest_entries:
            # A write-ahead record: readers apply it once agent.pt has this hash.
            pending = {"agent_hash": hashlib.sha256(content).hexdigest(), "entries": manifest_entries}
            self._write_manifest(self.manifest | {"pending": pending})
        storage.write_atomically(self.path / AGENT, content)
        self.__dict__.pop("agent", None)
        if manifest_entries:
            self.update_manifest(**manifest_entries)

    def save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """`agent.pt` follows the checkpoints until the run first finishes. It is written second."""
        storage.save_tensors(self.path / CHECKPOINT, checkpoint)
        if not self.summary:
            self.save_agent(checkpoint["agent"])

    def save_config(self, config: Config) -> None:
        storage.write_atomically(self.path / CONFIG, dump_config(config))
        self.config = config

    def update_manifest(self, **entries: Any) -> None:
        self.manifest |= entries
        self._write_manifest(self.manifest)

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        storage.write_atomically(self.path / MANIFEST, dump_json(manifest, indent=2))


def as_run(run: str | PathLike[str], **part_classes: type) -> Run:
    """`run` itself, with the agent that it has loaded, if it is a `Run` and needs no other classes."""
    return run if isinstance(run, Run) and not part_classes else Run(run, **part_classes)


def load(run: str | PathLike[str], **part_classes: type) -> Agent:
    """The agent saved in a run directory. `part_classes` are as for `Run`."""
    return Run(run, **part_classes).agent
