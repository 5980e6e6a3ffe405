"""Data set sources, directory layouts, downloads and train/test splitters."""
