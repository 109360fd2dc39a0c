"""The links to a controller. Each module has `serving(cycle, settings)`, an asynchronous context manager.

A link gives `Cycle.write` what the controller writes, and shows `answer`, `heartbeat` and `ready`.
"""
