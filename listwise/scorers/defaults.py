"""The defaults that decide what a model is asked."""

from pydantic import Field

from listwise.text.narrowing import Keep
from listwise.types.values import Value


class Defaults(Value):
    """A recording keeps those that it was made under, and so still replays when they change."""

    keep: Keep = "best_first"
    multilingual: bool = Field(True, description="A shortlist chooses its model by language.")
