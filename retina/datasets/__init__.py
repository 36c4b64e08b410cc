"""A run's items, from folders, arrays, tables and named data sets."""
