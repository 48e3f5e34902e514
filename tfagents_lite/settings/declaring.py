"""One declaration per hyperparameter, from which help, validation, flags and files follow."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
import textwrap
from collections.abc import Mapping
from typing import Any, ClassVar

from typing_extensions import dataclass_transform

from tfagents_lite import schedules
from tfagents_lite.errors import SettingError
from tfagents_lite.settings.checks import Check, checked

# Names from Stable-Baselines3, TF-Agents and keras-rl; the first that an agent has is suggested.
FOREIGN_NAMES = {
    "activation_fn": "activation",
    "boltzmann_temperature": "temperature",
    "clip_range": "clip_ratio",
    "discount": "gamma",
    "discount_factor": "gamma",
    "enable_double_dqn": "double_q",
    "enable_dueling_network": "dueling",
    "ent_coef": "entropy_weight initial_alpha",
    "entropy_regularization": "entropy_weight",
    "epsilon_greedy": "epsilon",
    "exploration_final_eps": "epsilon",
    "exploration_fraction": "epsilon",
    "exploration_initial_eps": "epsilon",
    "gradient_clipping": "max_grad_norm",
    "gradient_steps": "updates_per_train",
    "importance_ratio_clipping": "clip_ratio",
    "lambda_value": "gae_lambda",
    "lr": "learning_rate",
    "model": "network",
    "n_epochs": "epochs",
    "n_step_update": "n_step",
    "n_steps": "rollout_length n_step",
    "nb_steps_warmup": "learning_starts",
    "net_arch": "hidden",
    "normalize_advantage": "normalize_advantages",
    "num_envs": "n_envs",
    "num_epochs": "epochs",
    "policy": "network",
    "policy_kwargs": "hidden",
    "q_network": "network",
    "rms_prop_eps": "optimizer",
    "target_model_update": "target_update_every",
    "target_update_interval": "target_update_every",
    "target_update_period": "target_update_every",
    "target_update_tau": "tau",
    "train_freq": "train_every",
    "train_interval": "train_every",
    "use_rms_prop": "optimizer",
    "value_pred_loss_coef": "value_weight",
    "vf_coef": "value_weight",
}
# Keywords that other libraries' constructors take, and that `fit` takes here.
FIT_NAMES = {
    "callback": "callbacks",
    "callbacks": "callbacks",
    "log_dir": "log_dir",
    "steps": "steps",
    "tensorboard_log": "log_dir",
    "total_timesteps": "steps",
    "verbose": "verbose",
}
_POSITIONAL = object()


@dataclasses.dataclass(frozen=True)
class Setting:
    default: Any
    help: str
    check: Check | None
    search: tuple[float, float] | list[Any] | None = None

    def undo_json(self, value: Any) -> Any:
        """Stands in for a check: saved files hold schedules as text and tuples as lists."""
        if schedules.is_spelling(value) and not isinstance(self.default, str):
            return schedules.parse(value)
        is_tuple = isinstance(self.default, tuple) and isinstance(value, list)
        return tuple(value) if is_tuple else value


def setting(*, default: Any, help: str, check: Check | None = None, search: Any = None) -> Any:
    """Declare a hyperparameter in the body of an `Agent` subclass.

    `check` takes a given value, and returns it or raises `ValueError`. A subclass changes an
    inherited default by plain assignment: `n_envs: int = 16`. `search` is what `tfl.tune` tries: a
    list of choices, or a range `(low, high)`, which is logarithmic if it spans a factor of ten.
    """
    return Setting(default, help, check, search)


def positional(*, kw_only: bool = False) -> Any:
    """Tells editors that `env` is the one argument that needs no keyword."""
    return _POSITIONAL


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(setting, positional))
class Configurable:
    """Collects a class's settings and writes its signature and help text from them."""

    declared: ClassVar[dict[str, Setting]] = {}

    def __init_subclass__(cls) -> None:
        for name, value in list(vars(cls).items()):
            if value is _POSITIONAL:
                delattr(cls, name)
            elif isinstance(value, Setting) and _is_taken(cls, name):
                raise SettingError(f"{cls.__name__} inherits a {name!r}; rename the setting.")
        declared: dict[str, Setting] = {}
        for base in reversed(cls.__mro__):
            for name, value in vars(base).items():
                if isinstance(value, Setting):
                    declared[name] = value
                elif name in declared:
                    declared[name] = dataclasses.replace(declared[name], default=value)
        cls.declared = declared
        parameter = inspect.Parameter
        cls.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [parameter("env", parameter.POSITIONAL_OR_KEYWORD)]
            + [parameter(n, parameter.KEYWORD_ONLY, default=s.default) for n, s in declared.items()]
        )
        lines = (
            textwrap.fill(
                f"{n}={s.default!r}: {s.help}", 96, initial_indent="  ", subsequent_indent="      "
            )
            for n, s in declared.items()
        )
        cls.__doc__ = inspect.cleandoc(cls.__doc__ or "") + "\n\nSettings:\n" + "\n".join(lines)


def _is_taken(cls: type[Configurable], name: str) -> bool:
    inherited = (getattr(base, name, None) for base in cls.__bases__)
    is_setting = any(name in getattr(base, "declared", ()) for base in cls.__bases__)
    return not is_setting and any(callable(v) or isinstance(v, property) for v in inherited)


def resolve(cls: type[Configurable], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of `cls`, checked, with defaults where none was given."""
    for name in given:
        if name not in cls.declared:
            raise SettingError(f"{cls.__name__} has no setting {name!r}. {_advice(cls, name)}")
    return {
        name: checked(name, given.get(name, s.default), s.check or s.undo_json)
        for name, s in cls.declared.items()
    }


def _advice(cls: type[Configurable], name: str) -> str:
    if name in FIT_NAMES:
        return f"Give it to fit: agent.fit({FIT_NAMES[name]}=...)."
    known = [other for other in FOREIGN_NAMES.get(name, "").split() if other in cls.declared]
    nearest = known or difflib.get_close_matches(name, cls.declared, n=1, cutoff=0.7)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Its settings are: {', '.join(sorted(cls.declared))}."
