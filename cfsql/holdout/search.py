"""Hyperparameter search spaces, and a coordinate search, which changes one option at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Range:
    """An interval of values. Its scale is logarithmic unless it includes 0."""

    low: float
    high: float

    def interpolate(self, fraction: float) -> float:
        if self.low > 0:
            return self.low * (self.high / self.low) ** fraction
        return self.low + (self.high - self.low) * fraction


SearchSpace = dict[str, Range | tuple[Any, ...]]  # a range or the choices, by option name


def build_relative_space(options: object, **multipliers: tuple[float, float]) -> SearchSpace:
    """Return a range between two multiples of each named option's value, unless it is 0 or None."""
    return {
        name: Range(low * value, high * value)
        for name, (low, high) in multipliers.items()
        if (value := getattr(options, name))
    }


@dataclass
class CoordinateSearch[State]:
    """Holds the best `options` so far, with their `score` and `state`, such as fitted vectors.

    `run_trial` returns the state and score of some options; a higher score is better. It also
    receives the best state so far as a warm start, which is None in the first call.
    """

    run_trial: Callable[[dict[str, Any], State | None], tuple[State, float]]
    options: dict[str, Any]

    def __post_init__(self) -> None:
        self.state, self.score = self.run_trial(self.options, None)

    def search_values(self, name: str, *directions: Iterable[Any], margin: float = 0) -> None:
        """Try a direction's values for the option `name` while each improves the score.

        An improvement must exceed the fraction `margin`. The next direction is tried only if
        the earlier ones gave none.
        """
        initial_options = self.options
        for values in directions:
            for value in values:
                options = self.options | {name: value}
                state, score = self.run_trial(options, self.state)
                if score <= self.score + margin * abs(self.score):
                    break
                self.options, self.state, self.score = options, state, score
            if self.options is not initial_options:
                return

    def search_multiples(
        self, name: str, factor: float, *, margin: float = 0, max_steps: int = 4
    ) -> None:
        """Multiply the option `name` by `factor` while that improves the score, or else divide."""
        value, steps = self.options[name], range(1, max_steps + 1)
        up, down = ([value * factor ** (sign * step) for step in steps] for sign in (1, -1))
        self.search_values(name, up, down, margin=margin)


def round_significant_digits(value: Any) -> Any:
    """Round a float to 3 significant digits, so that a printed option reproduces the model."""
    return float(f"{value:.3g}") if isinstance(value, float) else value
