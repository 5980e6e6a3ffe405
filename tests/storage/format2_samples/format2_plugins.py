"""Plug-ins that the stored models in this directory use."""

import numpy as np
from sklearn.base import clone

from texbench import LBPVAR, Descriptor, KernelRidge


class Subclass(LBPVAR):
    """Inherits its fitted state."""


class Container(Descriptor):
    """Contains a fitted texbench descriptor."""

    def __init__(self, inner):
        self.inner = inner

    def describe(self, image):
        return self.inner.extract([image])[0]

    def learn(self, raw, labels):
        self.inner_ = clone(self.inner)
        self.inner_.fit_extracted(raw, labels)

    def features(self, raw):
        return np.sqrt(self.inner_.features(raw))


class Ridge(KernelRidge):
    """Inherits its fitted state."""
