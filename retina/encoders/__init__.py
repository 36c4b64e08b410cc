"""Numbers, texts and photos in; a network's inputs out.

`encode` plans that for a run, and carries the plan out. `columns` makes the features of numbers
and categories. `features` makes those of texts and photos, once each thanks to `cache`, with a
frozen model: `backbones` pins and loads it, `hub_models` runs it, and `languages` chooses one that
can read the texts.
"""
