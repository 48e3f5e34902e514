"""What training keeps outside the agent's variables. All of it is saved."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.training.controllers.curiosity import Curiosity
from tfagents_lite.training.controllers.multiplier import Multiplier
from tfagents_lite.training.controllers.shipping import Shipping, TrainingScore, Trial

_PLAIN_SHIPPING = ("since", "sampled", "worth", "holds", "winner")


@dataclasses.dataclass
class TrainingState:
    shipping: Shipping = dataclasses.field(default_factory=Shipping)
    multipliers: dict[str, Multiplier] = dataclasses.field(default_factory=dict)
    curiosity: Curiosity = dataclasses.field(default_factory=Curiosity)
    # How many episodes had ended at each update of the multipliers, since the last trial.
    steered: list[int] = dataclasses.field(default_factory=list)
    offline_updates: int | None = None  # from data sets; None if it has learnt from none
    conservative_updates: int = 0  # those of `fit_offline` among them
    rehearsal: list[int] | None = None  # the sizes of the one in a file, to make it again
    wrappers: dict[str, Any] = dataclasses.field(default_factory=dict)  # their last statistics

    def to_file(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Plain values for the header, and arrays by their names."""
        shipping, trial, bar = self.shipping, self.shipping.trial, self.shipping.bar
        arrays = {
            "shipping/average": shipping.average,
            "shipping/best": shipping.best,
            "shipping/dipped": shipping.dipped,
            "shipping/settled": shipping.settled,
        }
        if trial:
            arrays["shipping/trial"] = np.stack([trial.returns, *trial.costs.values()])
        values = {
            **vars(self),
            "shipping": {
                **{name: getattr(shipping, name) for name in _PLAIN_SHIPPING},
                "bar": bar and [*bar],
                "trial": trial and {"at": trial.at, "costs": [*trial.costs]},
            },
            "multipliers": {key: dict(vars(x)) for key, x in self.multipliers.items()},
            "curiosity": dict(vars(self.curiosity)),
        }
        return values, {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def from_file(
        cls, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> TrainingState:
        stored, trial = values["shipping"], None
        if stored["trial"]:
            returns, *costs = arrays["shipping/trial"]
            keys = stored["trial"]["costs"]
            trial = Trial(stored["trial"]["at"], returns, dict(zip(keys, costs, strict=True)))
        shipping = Shipping(
            **{name: stored[name] for name in _PLAIN_SHIPPING},
            average=arrays.get("shipping/average"),
            best=arrays.get("shipping/best"),
            dipped=arrays.get("shipping/dipped"),
            settled=arrays.get("shipping/settled"),
            bar=stored["bar"] and TrainingScore(*stored["bar"]),
            trial=trial,
        )
        typed = {
            "shipping": shipping,
            "multipliers": {key: Multiplier(**x) for key, x in values["multipliers"].items()},
            "curiosity": Curiosity(**values["curiosity"]),
        }
        return cls(**{**values, **typed})
