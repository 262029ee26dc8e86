"""`anneal`: at a budget that a victim withstands, an attacker never wins, and so learns nothing.

This one starts where wins are easy, and its budget is lowered for as long as it keeps winning.
"""
