"""End-to-end jobs, each a script: python -m benchmarks.jobs.NAME RATINGS LISTS THREADS [PEER]"""
