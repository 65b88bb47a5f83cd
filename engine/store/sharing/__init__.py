"""Lets several login nodes change one deck, though no two of them open the same database.

Locks on a network file system may be local to a node, so SQLite cannot be shared. Each node has a
database of its own. They write in turns, and each logs which job folders it has rewritten.
"""
