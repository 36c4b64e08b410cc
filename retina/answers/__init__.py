"""Users' label tables in; a row (item, annotator, class) per answer out.

`one_table` takes a file through `formats` (its cells; `records` if it is JSON), `unfold` (a row per
answer), `platforms` (which rows count), `columns` (what each column holds, by the usual `names`)
and `items` (which item a row is about, despite `spreadsheets`). Then `reading` numbers the `labels`
and `annotators` of all files together, and `repeats` keeps one answer for each item and annotator.
`counts` and `verified` read two other kinds of table, and `arrays` knows files of bare numbers.

`shown_inputs` finds a table of items' inputs again in a label table. `frames` and `probabilities`
read what is in memory already.

A file is read if exactly one reading accounts for it. Otherwise `question` shows its columns, and
the user names them. Whatever is skipped gets a note. docs/label-tables.md states the rules.
"""
