"""The SQL interface of a model: its macros and views, and the batch scorer."""
