"""Statistics of the training data, which algorithms read and the manifest stores."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self


@dataclass(frozen=True)
class DatasetStatistics:
    """The size, rating scale and period of the training data."""

    feedback: str  # explicit, implicit or binary
    user_count: int  # the range of user_idx, which includes listed users without ratings
    item_count: int
    rating_count: int
    mean_rating: float
    rating_spread: float  # the standard deviation of the ratings
    lowest_rating: float
    highest_rating: float
    weight_origin: float  # these two are parameters of the SQL macro `weight`
    weight_unit: float
    data_from: str | None  # the range of the timestamps, if there are any, without outliers
    data_through: str | None
    has_user_attributes: bool
    has_item_attributes: bool
    max_rejected_count: int = 0  # the most items that one user has disliked or returned
    hidden_user_count: int = 0  # users with an index, but with neither ratings nor attributes
    event_count: int = 0  # of the pairs that have a rating; 0 in format 1
    popular_half_life: float = 0.0  # in days, for the popularity fallback; 0 for no decay
    has_quantized_vectors: bool = False  # true since format 2
    has_predicted_vectors: bool = False  # for unrated items; since format 3, with item attributes

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        """Parse the output of `to_json`. A key with a default may be absent in format 1."""
        return cls(
            feedback=document["feedback"],
            user_count=document["user_count"],
            item_count=document["item_count"],
            rating_count=document["rating_count"],
            mean_rating=document["mean_rating"],
            rating_spread=document["rating_spread"],
            lowest_rating=document["lowest_rating"],
            highest_rating=document["highest_rating"],
            weight_origin=document["weight_origin"],
            weight_unit=document["weight_unit"],
            data_from=document["data_from"],
            data_through=document["data_through"],
            has_user_attributes=document["user_attributes"],
            has_item_attributes=document["item_attributes"],
            max_rejected_count=document.get("most_rejected", 0),
            hidden_user_count=document.get("hidden_users", 0),
            event_count=document.get("event_count", 0),
            popular_half_life=document.get("popular_half_life", 0.0),
            has_quantized_vectors=document.get("vectors_on_grid", False),
            has_predicted_vectors=document.get("predicted_vectors", False),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "feedback": self.feedback,
            "user_count": self.user_count,
            "item_count": self.item_count,
            "rating_count": self.rating_count,
            "mean_rating": self.mean_rating,
            "rating_spread": self.rating_spread,
            "lowest_rating": self.lowest_rating,
            "highest_rating": self.highest_rating,
            "weight_origin": self.weight_origin,
            "weight_unit": self.weight_unit,
            "data_from": self.data_from,
            "data_through": self.data_through,
            "user_attributes": self.has_user_attributes,
            "item_attributes": self.has_item_attributes,
            "most_rejected": self.max_rejected_count,
            "hidden_users": self.hidden_user_count,
            "event_count": self.event_count,
            "popular_half_life": self.popular_half_life,
            "vectors_on_grid": self.has_quantized_vectors,
            "predicted_vectors": self.has_predicted_vectors,
        }

    def to_sql_parameters(self) -> dict[str, Any]:
        """Return each field as a `$parameter` of the same name."""
        return dict(vars(self))

    @property
    def public_user_count(self) -> int:
        return self.user_count - self.hidden_user_count

    @property
    def is_explicit(self) -> bool:
        return self.feedback == "explicit"

    @property
    def is_graded(self) -> bool:
        """True if the ratings have different values, and therefore different weights."""
        return self.feedback != "binary" and self.lowest_rating < self.highest_rating

    @property
    def period_days(self) -> float:
        """The days from `data_from` to `data_through`, or 0 if there are no timestamps."""
        if not self.data_from or not self.data_through:
            return 0
        span = datetime.fromisoformat(self.data_through) - datetime.fromisoformat(self.data_from)
        return span / timedelta(days=1)

    def has_attributes(self, entity_type: str) -> bool:
        return self.has_user_attributes if entity_type == "user" else self.has_item_attributes
