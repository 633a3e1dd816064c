from contextlib import contextmanager

import duckdb
import pytest


@contextmanager
def open_film_database():
    """Yield eight films in two genres (4 and 8 are unrated), and users who each like one genre.

    Users 1 to 6 are young and like horror; 7 to 12 are old and like comedy; 13 to 15 rated nothing.
    """
    with duckdb.connect() as con:
        con.execute("""
            CREATE TABLE films AS FROM (VALUES
                (1, 'Horror'), (2, 'Horror|Thriller'), (3, 'Horror|Mystery'),
                (4, 'Horror|Thriller'), (5, 'Comedy'), (6, 'Comedy|Romance'),
                (7, 'Comedy|Mystery'), (8, 'Comedy|Romance')
            ) AS films (item_id, genres);
            CREATE TABLE stars AS
            SELECT u AS user_id, i AS item_id, if((u <= 6) = (i <= 4), 5 - (u + i) % 2, 1) AS rating
            FROM range(1, 13) AS users (u), unnest([1, 2, 3, 5, 6, 7]) AS items (i)
            WHERE (u + i) % 3 <> 0;
            CREATE TABLE people AS
            SELECT
                u AS user_id,
                CASE WHEN u <= 6 OR u = 13 THEN 'young' WHEN u < 15 THEN 'old' END AS age
            FROM range(1, 16) AS users (u);
        """)
        yield con


@pytest.fixture
def con():
    with open_film_database() as con:
        yield con


@pytest.fixture(scope="module")
def shared_con():
    """Yield a connection for models that a module's tests only read."""
    with open_film_database() as con:
        yield con
