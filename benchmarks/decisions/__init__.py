"""Decision problems in raw units, each with a practitioner's rule and an optimum."""

from benchmarks.decisions.battery import Battery
from benchmarks.decisions.coverage import Coverage
from benchmarks.decisions.heating import Heating
from benchmarks.decisions.lost_sales import LostSales
from benchmarks.decisions.maintenance import Maintenance
from benchmarks.decisions.packing import Packing
from benchmarks.decisions.perishables import Perishables
from benchmarks.decisions.problem import Problem
from benchmarks.decisions.queues import Queues
from benchmarks.decisions.scheduling import Scheduling
from benchmarks.decisions.sourcing import Sourcing
from benchmarks.decisions.stock import Stock
from benchmarks.decisions.tanks import Tanks
from benchmarks.decisions.tours import Tours

PROBLEMS: dict[str, type[Problem]] = {
    "scheduling": Scheduling,
    "packing": Packing,
    "coverage": Coverage,
    "heating": Heating,
    "stock": Stock,
    "sourcing": Sourcing,
    "battery": Battery,
    "tanks": Tanks,
    "lost_sales": LostSales,
    "tours": Tours,
    "perishables": Perishables,
    "queues": Queues,
    "maintenance": Maintenance,
}
EPISODES = range(1_000_000, 1_000_500)  # their seeds
SCORED = EPISODES[:200]  # for the manual, so that a rule has one score in all of its tables
