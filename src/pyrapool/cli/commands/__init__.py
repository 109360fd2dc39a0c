"""The commands and their options, in a file for each heading of `--help`.

Each imports its work when it runs, so that `--help` is instant.
"""
