"""Errors, validation, logging, threads and file writing, shared by all packages."""
