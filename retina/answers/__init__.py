"""Tables of labels in; a row (item, annotator, class) per answer out.

`one_table` takes a table through `unfold` and `platforms`, which give it a row per answer, and
`columns`, which says what each column holds. Then `reading` numbers the `labels` and `annotators`
of all tables together, and `repeats` keeps one answer for each item and annotator. `counts` and
`verified` read two other kinds of table. `votes` alone judges whether numbers are counts of votes.

`shown_inputs` finds a table of items' inputs again in a label table. `frames`, `alignment` and
`probabilities` hand Python's arrays and DataFrames to the same reader.

Columns that the user has named are final. Otherwise a table is read if exactly one reading accounts
for it. Whatever is skipped gets a note. docs/label-tables.md states the rules.
"""
