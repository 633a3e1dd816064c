"""The command line, which parses arguments, calls the Python API and prints the results."""
