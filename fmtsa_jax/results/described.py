"""What a fit needs of its model, whatever the family."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

from fmtsa_jax.estimation.labels import Label


class Described:
    """A model with all that it took from the data. Families add what their own fits read."""

    @property
    def nodes(self) -> Mapping[str, int]:
        """What the network is about, each with the variable whose unit it has."""
        return {}

    @property
    @abstractmethod
    def description(self) -> str: ...

    @property
    @abstractmethod
    def labels(self) -> Sequence[Label]:
        """Of the main parameters."""

    def methods(self) -> str:
        """The model in the words of a methods section."""
        return self.description
