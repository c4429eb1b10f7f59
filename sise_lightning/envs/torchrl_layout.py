"""How a TorchRL env encodes actions, as plain data that is stored with an agent."""

from typing import Any

from torchrl.data import OneHot
from torchrl.envs import EnvBase, TransformedEnv

from sise_lightning.envs.batched import BatchedEnv

# Of a `BatchedEnv`, whose observations and actions are already the agent's rows.
ENCODED_LAYOUT = {"is_encoded": True}


def get_key_path(key: str | tuple[str, ...]) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


def describe_torchrl_layout(env: Any) -> dict[str, Any]:
    """Empty for a Gymnasium env, which has no specs."""
    if not isinstance(env, EnvBase):
        return {}
    if isinstance(env.base_env if isinstance(env, TransformedEnv) else env, BatchedEnv):
        return ENCODED_LAYOUT
    actions = [
        {
            "key": get_key_path(key),
            "shape": list(spec.shape[len(env.batch_size) :]),
            "dtype": spec.dtype,
            "is_one_hot": isinstance(spec, OneHot),
        }
        for key, spec in env.full_action_spec.items(include_nested=True, leaves_only=True)
    ]
    return {"actions": actions}
