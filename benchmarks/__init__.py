"""The measurements behind the manual's tables. `python -m benchmarks --help` says how to run them.

A benchmark is a module or package in this folder with

    runs(**options) -> list[dict]    each run's arguments, as JSON values
    measure(**run) -> dict           one run's result, as JSON values

and, if it needs them,

    tables(records) -> dict          Markdown tables by name, from `runner.tables.table`
    faults(records) -> list[str]     targets that were missed, for which the command fails
    is_alone(run) -> bool            whether it gets all cores; others get one each, side by side
    is_reference(run) -> bool        whether it is a peer's or a rule's, and so is never outdated
    DEPENDS_ON                       the paths whose changes outdate a run; see `runner.history`

A record is a run's arguments and its result in one dict. Without `tables`, each record is a row of
a table that has the benchmark's name. A table replaces the one under `<!-- name -->` in the manual.
"""

# Those whose tables the manual shows. The others only print theirs.
MANUAL = ["scores", "race", "solving", "model_based"]
MANUAL += ["speed", "start_up", "estimates", "why_not_learning"]
