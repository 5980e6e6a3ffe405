"""Classifiers that operate on pairwise distances between feature vectors."""
