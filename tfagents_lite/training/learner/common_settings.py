"""The settings that every agent has."""

from __future__ import annotations

from typing import Any

from tfagents_lite import optimizers
from tfagents_lite.data.layout import check_info_keys, check_limits
from tfagents_lite.envs.maker import check_wrappers
from tfagents_lite.networks import custom
from tfagents_lite.policies.baseline import rule
from tfagents_lite.schedules import Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.spaces import sets
from tfagents_lite.training.controllers.curiosity import AUTO
from tfagents_lite.training.learner.defaults import Defaulting


def _check_curiosity(value: Any) -> float | str | None:
    try:
        is_auto = isinstance(value, str) and value == AUTO
        return value if is_auto else checks.optional(checks.number())(value)
    except checks.Wanted as wanted:
        raise checks.Wanted(f"{AUTO!r}, {wanted}") from None


class AgentSettings(Defaulting):
    n_envs: int = setting(
        default=8,
        help="environments stepped together; an instance or VectorEnv brings its own number",
        check=checks.integer(),
        live=False,
    )
    seed: int = setting(
        default=None,
        help="fixes weights, environments and exploration; None draws one and records it",
        check=checks.optional(checks.integer(0)),
        live=False,
    )
    gamma: float = setting(
        default=0.99,
        help="discount per step",
        check=checks.number(0, 1),
        search=[0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
    )
    learning_rate: float | Schedule = setting(
        default=1e-3,
        help="a number or a schedule; an optimizer object keeps its own rate unless this is given",
        check=checks.optional(checks.rate()),
        search=(5e-5, 5e-3),
    )
    optimizer: Any = setting(
        default="adam",
        help="'adam', 'adamw', 'rmsprop' (TensorFlow style), 'sgd', 'natural' or a Keras optimizer",
        check=optimizers.check,
        live=False,
    )
    max_grad_norm: float | None = setting(
        default=0.5,
        help="gradients are clipped to this norm, unless the optimizer clips; None for no clipping",
        check=checks.optional(checks.number(above=True)),
    )
    grad_clipping: str = setting(
        default="global",
        help="whether max_grad_norm limits the 'global' norm or each one, 'per_variable'",
        check=checks.one_of("global", "per_variable"),
    )
    hidden: tuple[int, ...] | None = setting(
        default=None,
        help="dense layer widths; None is (64, 64), or one wide layer after convolutions",
        check=checks.optional(checks.widths),
        live=False,
    )
    image_convolutions: tuple[tuple[int, int, int], ...] | None = setting(
        default=None,
        help="filters, kernel and stride of each convolution over an image; None goes by its size",
        check=checks.optional(checks.convolutions),
        live=False,
    )
    activation: str = setting(
        default="tanh",
        help="of the default MLP; convolutional networks use ReLU",
        check=checks.one_of("tanh", "relu", "elu", "silu"),
        live=False,
    )
    layer_norm: bool = setting(
        default=False,
        help="LayerNormalization in each hidden layer",
        check=checks.flag,
        live=False,
    )
    unit_norm: bool = setting(
        default=False,
        help="keep each hidden unit's weights at length 1, since growing ones learn ever slower",
        check=checks.flag,
        live=False,
    )
    network: Any = setting(
        default=None,
        help="a Keras model, or a function that builds one, from encoded observations to features",
        check=custom.check,
        live=False,
    )
    normalize_observations: bool = setting(
        default=False,
        help="standardise continuous fields by running statistics",
        check=checks.flag,
        live=False,
    )
    normalize_images: bool = setting(
        default=False,
        help="subtract the running mean of each pixel, and divide by one spread for the image",
        check=checks.flag,
        live=False,
    )
    normalize_rewards: bool = setting(
        default=False,
        help="learn values in units that follow the rewards' running statistics",
        check=checks.flag,
        live=False,
    )
    env_kwargs: dict[str, Any] | None = setting(
        default=None,
        help="keyword arguments for the environment's id or factory",
        check=checks.optional(checks.keywords),
        live=False,
    )
    wrappers: Any = setting(
        default=(),
        help="Gymnasium wrappers, or functions of an environment, applied in order to each new one",
        check=check_wrappers,
        live=False,
    )
    items: str | None = setting(
        default=None,
        help="an observation's padded Box whose rows are a set, from which the action picks",
        check=checks.optional(sets.check_items),
        live=False,
    )
    info_keys: Any = setting(
        default=(),
        help="info fields to record at the end of each episode, such as is_success",
        check=check_info_keys,
        live=False,
    )
    limits: dict[str, float] | None = setting(
        default=None,
        help="for a key of info, the most that an episode's sum may be on average",
        check=lambda value: check_limits(value) or None,
        live="value",
    )
    baseline: Any = setting(
        default=None,
        help="a rule, or any policy, that the agent starts from and learns to depart from",
        check=rule.check,
        live=False,
    )
    budget: int | None = setting(
        default=None,
        help="the steps that the agent will get; it sizes defaults by them, and fit() takes them",
        check=checks.optional(checks.integer()),
        live=False,
    )
    curiosity: float | str | None = setting(
        default=AUTO,
        help="a novelty bonus: 'auto' while returns are all alike; a size, such as 10; 0 for none",
        check=_check_curiosity,
        live=True,
    )
    shipped: str = setting(
        default="best",
        help="'best' acts with an average of recent weights, held through dips; or 'latest'",
        check=checks.one_of("best", "latest"),
        live=True,
    )
    histograms: bool = setting(
        default=False,
        help="log histograms of targets, values, weights and gradients to log_dir",
        check=checks.flag,
    )
    actor: str = setting(
        default="auto",
        help="what acts on Gymnasium environments: 'litert', 'tensorflow', or 'auto' by size",
        check=checks.one_of("auto", "litert", "tensorflow"),
    )
    device: str = setting(
        default="auto",
        help="'cpu', 'gpu', or 'auto': a GPU for pictures, wide layers and large batches",
        check=checks.one_of("auto", "cpu", "gpu"),
        live=False,
    )
    run_eagerly: bool = setting(
        default=False, help="compile nothing, for a debugger; very slow", check=checks.flag
    )
    overlap: bool = setting(
        default=False,
        help="step the environments while learning, with a policy that is one update late",
        check=checks.flag,
        live=False,
    )
    workers: int = setting(
        default=0,
        help="processes that share the environments; 0 steps them in this one",
        check=checks.integer(0),
        live=False,
    )
    worker_backend: str = setting(
        default="process",
        help="'process', or 'ray' for actors on the cluster that ray.init joined",
        check=checks.one_of("process", "ray"),
        live=False,
    )
    worker_restarts: int = setting(
        default=3,
        help="dead workers replaced before fit raises",
        check=checks.integer(0),
        live=False,
    )
    worker_timeout: float = setting(
        default=600.0,
        help="seconds to wait for a worker's rollout before fit raises",
        check=checks.number(above=True),
        live=False,
    )
