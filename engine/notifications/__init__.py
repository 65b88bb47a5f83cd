"""Tells the user's services of failures, hangs and results.

The daemon's step `announcer` has `rules` decide what is news, and notes that in the `ledger`. A
process of its own, the `sender`, takes it from there, words it, and hands it to Apprise.
"""
