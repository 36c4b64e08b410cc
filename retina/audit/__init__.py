"""Corrected labels, suspect answers and annotator quality. Ours, not the paper's.

`result.audit` is the whole of it, for a method that has been trained. Whichever that is, the
statistics of votes, trust and intervals come from methods/crossfit.py.
"""
