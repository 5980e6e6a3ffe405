"""The `texbench` command, which converts Hydra configs to objects and runs a task on them."""
