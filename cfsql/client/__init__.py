"""`Model`: the Python interface to the SQL calls of a trained model."""
