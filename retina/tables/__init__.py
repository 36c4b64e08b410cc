"""A file or a DataFrame in; one kind of table out, whose cells are text.

`formats` reads files, with `records` for JSON and `arrays` for bare numbers. `in_memory` does the
same for a DataFrame. From there on, nothing knows which of them a table came from.

The rest serves every reader of such tables: `cells` compares their text, `names` knows the usual
column names, `items` finds the item that a cell names, despite `spreadsheets`, and `question` shows
the columns when their jobs are in doubt.
"""
