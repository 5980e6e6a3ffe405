"""Texture descriptors, which transform images to feature vectors."""
