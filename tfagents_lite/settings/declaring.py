"""One declaration per hyperparameter, from which help, validation, flags and files follow."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from tfagents_lite import schedules
from tfagents_lite.errors import SettingError
from tfagents_lite.settings.checks import Check, checked, integer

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
UNSET: Any = object()


@dataclasses.dataclass
class Setting:
    """Also the attribute through which an agent, or one of its parts, reads the value."""

    default: Any
    help: str | None = None
    check: Check | None = None
    search: tuple[float, float] | list[Any] | None = None
    absent: Any = UNSET
    needs: str | None = None
    yields_to: tuple[str, ...] = ()
    replaced_by: tuple[str, ...] = ()
    implies: Mapping[str, Any] | None = None
    follows: str | None = None
    live: bool | str | None = None
    count: bool = False
    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, holder: Any, owner: type | None = None) -> Any:
        context: Any = getattr(holder, "part_context", None)
        is_set = context is not None and self.name in context.settings
        return context.settings.read(self.name) if is_set else self.default

    def over(self, inherited: Setting | None) -> Setting:
        """Without help of its own, a declaration changes only what it states of an earlier one."""
        if self.help is not None or inherited is None:
            return self
        stated = {k: v for k, v in vars(self).items() if v is not getattr(Setting, k, UNSET)}
        return dataclasses.replace(inherited, **stated)

    def undo_json(self, value: Any) -> Any:
        """Stands in for a check: saved files hold schedules as text and tuples as lists."""
        if schedules.is_spelling(value) and not isinstance(self.default, str):
            return schedules.parse(value)
        is_tuple = isinstance(self.default, tuple) and isinstance(value, list)
        return tuple(value) if is_tuple else value


def setting(*, default: Any, help: str | None = None, check: Any = None, **rules: Any) -> Any:
    """Declare a hyperparameter in the body of an `Agent` subclass, or of a part.

    A subclass changes an inherited default by plain assignment, as in `n_envs: int = 16`, or its
    rules too by a `setting` without `help`.

    Args:
        check: takes a given value, and returns it or raises `ValueError`; see `tfl.checks`.
        search: what `tfl.tune` tries: a list of choices, or a range `(low, high)`, which is
            logarithmic if it spans a factor of ten.
        absent: the value that a file means if it is older than the setting.
        needs: the name of a setting without which giving this one is refused.
        yields_to: names of settings that switch this one off, unless it is given.
        replaced_by: the same for settings that do so by being given, with any value.
        implies: other settings' defaults while this one is on.
        follows: the name of the setting on which the meaning of None depends; see `resolved`.
        live: whether `configure` may change it. By default it may, unless `build` reads it.
            "value" allows any change but switching it on or off.
        count: a whole number that fixes no shape, which traced code then gets as a tensor.
    """
    return Setting(default, help, check, **rules)


ROLLOUT_LENGTH: Any = Setting(
    32, "steps of each environment per update", integer(), live=False, name="rollout_length"
)


class Configurable:
    """Collects a class's settings and writes its signature and help text from them."""

    declared: ClassVar[dict[str, Setting]] = {}
    _own_parts: ClassVar[tuple[type, ...]] = ()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """The settings of included parts."""

    def __init_subclass__(cls, include: Sequence[type] = ()) -> None:
        cls._own_parts = tuple(include)
        cls.declared = _collect(cls)
        _refuse_hiding(cls)
        for name, declaration in cls.declared.items():
            found = inspect.getattr_static(cls, name, None)
            if not (isinstance(found, Setting) or _is_method(cls, name, found)):
                setattr(cls, name, Setting(declaration.default, name=name))
        _describe(cls)


def included_parts(cls: type) -> list[type]:
    """Those that `include=` named, for this class or its bases."""
    return [part for base in cls.__mro__ for part in _parts_of(base)]


def _parts_of(cls: type) -> tuple[type, ...]:
    return vars(cls).get("_own_parts", ())


def _collect(cls: type[Configurable]) -> dict[str, Setting]:
    declared: dict[str, Setting] = {}
    for base in reversed(cls.__mro__):
        for part in _parts_of(base):
            declared.update({n: s for n, s in vars(part).items() if isinstance(s, Setting)})
        for name, value in vars(base).items():
            is_length = name == ROLLOUT_LENGTH.name and isinstance(value, int | Setting)
            known = declared.get(name, ROLLOUT_LENGTH if is_length else None)
            if isinstance(value, Setting):
                declared[name] = value.over(known)
            elif known and not _is_method(cls, name, value):
                declared[name] = dataclasses.replace(known, default=value)
    return declared


def _is_method(cls: type[Configurable], name: str, value: Any) -> bool:
    """Only a part needs to read its settings, so a method may share a name with one."""
    return inspect.isfunction(value) and any(name in vars(part) for part in included_parts(cls))


def _refuse_hiding(cls: type[Configurable]) -> None:
    for base in (base for base in cls.__bases__ if issubclass(base, Configurable)):
        for name in cls.declared.keys() - base.declared.keys():
            hidden = inspect.getattr_static(base, name, None)
            if inspect.isfunction(hidden) or isinstance(hidden, property | classmethod):
                raise SettingError(f"{cls.__name__} inherits a {name!r}; rename the setting.")


def _describe(cls: type[Configurable]) -> None:
    parameter, declared = inspect.Parameter, cls.declared.items()
    cls.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter("env", parameter.POSITIONAL_OR_KEYWORD)]
        + [parameter(n, parameter.KEYWORD_ONLY, default=s.default) for n, s in declared]
    )
    wrapper = textwrap.TextWrapper(96, initial_indent="  ", subsequent_indent="      ")
    lines = (wrapper.fill(f"{n}={s.default!r}: {s.help or ''}") for n, s in declared)
    cls.__doc__ = inspect.cleandoc(cls.__doc__ or "") + "\n\nSettings:\n" + "\n".join(lines)


def check_values(cls: type[Configurable], given: Mapping[str, Any]) -> dict[str, Any]:
    """These settings of `cls`, each in its plain form."""
    values = {}
    for name, value in given.items():
        if not (declared := cls.declared.get(name)):
            raise SettingError(f"{cls.__name__} has no setting {name!r}. {_advice(cls, name)}")
        values[name] = checked(name, value, declared.check or declared.undo_json)
    return values


def resolve(cls: type[Configurable], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of `cls`, checked, with the declared default where none was given."""
    return check_values(cls, {**{name: s.default for name, s in cls.declared.items()}, **given})


def check_needs(cls: type[Configurable], values: Mapping[str, Any], new: Collection[str]) -> None:
    """Refuse a `new` setting that would do nothing."""
    for name, s in cls.declared.items():
        is_idle = name in new and s.needs in values and not values[str(s.needs)]
        if is_idle and values[name] not in (s.default, s.absent):
            needed = cls.declared[str(s.needs)]
            raise SettingError(f"{name} does nothing unless {s.needs} is set: {needed.help}.")


def _advice(cls: type[Configurable], name: str) -> str:
    if name in FIT_NAMES:
        return f"Give it to fit: agent.fit({FIT_NAMES[name]}=...)."
    if any(name in inspect.get_annotations(base) for base in cls.__mro__):
        return (
            f"It is a plain attribute; declare it as {name} = tfl.setting(default=..., help=...)."
        )
    known = [other for other in FOREIGN_NAMES.get(name, "").split() if other in cls.declared]
    nearest = known or difflib.get_close_matches(name, cls.declared, n=1, cutoff=0.7)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Its settings are: {', '.join(sorted(cls.declared))}."
