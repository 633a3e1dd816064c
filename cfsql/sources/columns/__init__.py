"""Maps the columns of a table to roles, such as user, item and rating. Start at selection.py."""
