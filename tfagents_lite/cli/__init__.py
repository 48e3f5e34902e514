"""The `tfagents-lite` command. Each subcommand is a module with a `run` function."""
