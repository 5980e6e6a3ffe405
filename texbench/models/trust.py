"""The allowlist of classes and functions for a model file. No other name is imported."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from texbench._utils.errors import InputError
from texbench.classifiers.base import DistanceClassifier
from texbench.descriptors.base import Descriptor
from texbench.storage.estimator_registry import REGISTRY
from texbench.storage.estimator_specs import import_code

type TrustedCode = str | type | Callable[..., object]


@dataclass
class TrustPolicy:
    """The classes and functions that a model file may use, in addition to the registered ones."""

    allowlist: list[TrustedCode]

    @classmethod
    def from_allowlist(cls, trusted: Iterable[TrustedCode], imported: bool = False) -> Self:
        """Return a policy that allows the classes, functions and qualified names in `trusted`.

        With `imported`, it also allows every imported subclass of `Descriptor` or
        `DistanceClassifier`.
        """
        allowlist = list[TrustedCode]([trusted] if isinstance(trusted, str | type) else trusted)
        if imported:
            allowlist += _iterate_subclasses([Descriptor, DistanceClassifier])
        return cls(allowlist)

    def check_names(self, names: Iterable[str], path: str) -> None:
        """Raise InputError if any of the qualified `names` in the model at `path` is untrusted."""
        if not (names := list(names)):
            return  # avoids importing every registered class
        trusted_names = set(map(_get_qualified_name, self.allowlist))
        # A forest or a calibrated classifier contains scikit-learn's private classes.
        trusts_sklearn = any(name.startswith("sklearn.") for name in trusted_names)
        trusted_names |= {_get_qualified_name(entry.cls) for entry in REGISTRY.values()}
        if untrusted_names := [
            name
            for name in names
            if name not in trusted_names and not (trusts_sklearn and _is_sklearn_class(name))
        ]:
            raise InputError(
                f"{path} uses untrusted code: {', '.join(untrusted_names)}; if you trust it, add"
                f" --config-dir DIRECTORY or trusted=[{','.join(untrusted_names)}]"
            )


def _iterate_subclasses(classes: list[type]) -> Iterator[type]:
    for cls in classes:
        yield from cls.__subclasses__()
        yield from _iterate_subclasses(cls.__subclasses__())


def _get_qualified_name(item: TrustedCode) -> str:
    """Return the qualified name that skops stores for `item`, importing it if it is a string."""
    code = import_code(item) if isinstance(item, str) else item
    return f"{code.__module__}.{code.__name__}"


def _is_sklearn_class(name: str) -> bool:
    is_defined_in_sklearn = name.startswith("sklearn.") and _get_qualified_name(name) == name
    return is_defined_in_sklearn and isinstance(import_code(name), type)
