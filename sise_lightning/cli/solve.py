"""The command `solve`."""

from argparse import ArgumentParser, Namespace

from sise_lightning.cli.command import Command, Result
from sise_lightning.cli.env_args import ENV_ARGS_HELP, get_env_args


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help="a .pomdp file, or a plugin that is a finite POMDP")
    parser.add_argument("--horizon", metavar="N", type=int, help="steps that count (default: infinite)")
    parser.add_argument("--discount", type=float, help="(default: the model's)")
    parser.add_argument("--seconds", type=float, default=10.0, help="longest time to plan (default: 10)")


def _run_command(arguments: Namespace) -> Result:
    from sise_lightning.envs.registry import load_finite_model
    from sise_lightning.tabular import solve

    model = load_finite_model(arguments.env, get_env_args(arguments), default_discount=arguments.discount)
    bounds = solve(model, horizon=arguments.horizon, discount=arguments.discount, seconds=arguments.seconds)
    discount = model.discount if arguments.discount is None else arguments.discount
    sizes = {"states": model.n_states, "actions": model.n_actions, "observations": model.n_observations}
    value = {"lower": bounds.lower, "upper": bounds.upper, "discount": discount, "horizon": arguments.horizon}
    horizon_text = (
        "over an infinite horizon" if arguments.horizon is None else f"over {arguments.horizon} steps"
    )
    bounds_text = f"between {bounds.lower:.6g} and {bounds.upper:.6g}"
    text = f"The optimal value at discount {discount:g} {horizon_text} is {bounds_text}."
    return Result(value | sizes, ", ".join(f"{count} {name}" for name, count in sizes.items()) + f".\n{text}")


COMMAND = Command("Bound the optimal value of a finite POMDP.", _add_arguments, _run_command, ENV_ARGS_HELP)
