"""Training, saving and loading models, and classifying new images with them."""
