"""Simulate the demo's ratings from films.csv: python data/make_ratings.py [OUTPUT]"""

import csv
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from random import Random
from typing import NamedTuple

HERE = Path(__file__).parent
SEED = 1
RATERS = 600
FIRST_DAY = date(2024, 1, 1)
DAYS = 731
REVIVED = 0.2  # of the films
REVIVAL_DRAW = 0.8  # of a revived film's viewers
REVIVAL_DAYS = 60  # how long they take, on average

# A taste is the films that lead with one of these genres and came out by this year.
TASTES = {
    "science fiction": ({"Science Fiction"}, 2025),
    "family animation": ({"Animation"}, 2025),
    "horror": ({"Horror"}, 2025),
    "romantic comedy": ({"Romance"}, 2025),
    "crime": ({"Crime"}, 2025),
    "superheroes": ({"Superhero"}, 2025),
    "classic Hollywood": ({"Comedy", "Drama", "Noir", "Thriller"}, 1965),
    "war and westerns": ({"War", "Western"}, 2025),
    "musicals": ({"Musical"}, 2025),
    "world cinema": ({"World Cinema"}, 2025),
}
# The raters shown in the demo and the docs, whose lists should be easy to judge by eye.
SHOWN = {1: ["science fiction"], 42: ["crime"]}


@dataclass(frozen=True)
class Film:
    item_id: int
    year: int
    genre: str
    popularity: float
    quality: float  # in stars, above or below the average film


class Viewing(NamedTuple):
    film: Film
    stars: int
    day: int


def read_films(rng: Random) -> list[Film]:
    with (HERE / "films.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    films = []
    for row in rows:
        appeal = rng.random()
        films.append(
            Film(
                item_id=int(row["item_id"]),
                year=int(row["year"]),
                genre=row["genres"].split("|")[0],
                popularity=1 + 4 * appeal**2,
                quality=0.6 * (appeal - 0.5) + rng.gauss(0, 0.2),
            )
        )
    return films


def films_of(taste: str, films: list[Film]) -> list[Film]:
    genres, last_year = TASTES[taste]
    return [film for film in films if film.genre in genres and film.year <= last_year]


def watch(rng: Random, films: list[Film], share: float) -> list[Film]:
    """A share of the films, drawn by popularity without replacement."""
    drawn = sorted(films, key=lambda film: rng.expovariate(film.popularity))
    return drawn[: round(share * len(films))]


def rate(rng: Random, user_id: int, films: list[Film]) -> Iterator[Viewing]:
    liked = SHOWN.get(user_id) or rng.sample(list(TASTES), 1 if rng.random() < 0.25 else 2)
    disliked, *others = rng.sample([t for t in TASTES if t not in liked], len(TASTES) - len(liked))
    activity = 1.0 if user_id in SHOWN else rng.triangular(0.25, 1, 1)
    harshness = 0.0 if user_id in SHOWN else rng.gauss(0, 0.3)
    joined = rng.randrange(DAYS * 3 // 4)

    # Each group of films, the share of it that the keenest rater sees, and its usual rating.
    habits = [(films_of(taste, films), 0.55, 4.5) for taste in liked]
    habits.append((films_of(disliked, films), 0.11, 1.6))
    habits.append(([film for taste in others for film in films_of(taste, films)], 0.025, 2.9))
    for group, share, usual in habits:
        for film in watch(rng, group, share * activity):
            stars = round(usual + film.quality - harshness + rng.gauss(0, 0.45))
            yield Viewing(film, min(5, max(1, stars)), rng.randrange(joined, DAYS))


def in_release_order(rng: Random, viewings: list[Viewing]) -> list[Viewing]:
    """The order: a rater takes one genre at a time, by release, going round from any film."""
    genres = sorted({each.film.genre for each in viewings})
    films: list[Viewing] = []
    for genre in rng.sample(genres, len(genres)):
        run = [each for each in viewings if each.film.genre == genre]
        run.sort(key=lambda each: (each.film.year, each.film.item_id))
        start = rng.randrange(len(run))
        films += run[start:] + run[:start]
    days = sorted(each.day for each in viewings)
    return [each._replace(day=day) for each, day in zip(films, days, strict=True)]


def with_revival(rng: Random, viewing: Viewing, revivals: dict[Film, int]) -> Viewing:
    """The trend: most who see a revived film do so in the weeks after it is back."""
    if viewing.film not in revivals or rng.random() > REVIVAL_DRAW:
        return viewing
    day = revivals[viewing.film] + int(rng.expovariate(1 / REVIVAL_DAYS))
    return viewing._replace(day=day) if day < DAYS else viewing


def main(output: Path) -> None:
    rng, timing = Random(SEED), Random(SEED + 1)  # two, so that the timing changes no rating
    films = read_films(rng)
    revivals = {film: timing.randrange(DAYS) for film in films if timing.random() < REVIVED}
    with output.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["user_id", "item_id", "rating", "timestamp"])
        for user_id in range(1, RATERS + 1):
            ordered = in_release_order(timing, list(rate(rng, user_id, films)))
            viewings = [with_revival(timing, each, revivals) for each in ordered]
            writer.writerows(
                (user_id, film.item_id, stars, FIRST_DAY + timedelta(day))
                for film, stars, day in sorted(viewings, key=lambda each: each.film.item_id)
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE / "ratings.csv")
