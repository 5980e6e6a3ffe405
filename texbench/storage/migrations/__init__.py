"""Readers of earlier file formats."""
