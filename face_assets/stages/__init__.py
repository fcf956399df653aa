"""One module a stage: it reads tables, calls a domain function, writes tables and reports.

`support` holds what several stages share.
"""
