"""File formats: `run_*` modules store runs, `model_*` modules store models, the rest are shared."""
