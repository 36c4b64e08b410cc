"""What the answers alone can tell: votes, agreement and class proportions.

`answers` (K, 3) has a row (item, annotator, class) for each answer that anyone gave.
"""
