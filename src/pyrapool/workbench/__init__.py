"""The workbench: a local web page on which to label a folder of images, train, decide and save.

`session.Session` holds the state, `app` serves it as JSON and images, and `static/` is the page.
"""
