"""onelane beside its peers, in one run on one machine: `make bench`.

Each module lists its `PARTS`. A part is a function that prints what it has measured, and yields its targets.
"""
