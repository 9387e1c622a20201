"""What model files and pickles hold, declared apart from the classes that hold it in memory.

`records` has the terms, `areas` the declarations, `binding` ties a class to its record, `migrations` brings older
formats up to date, and `old_paths` lets the pickles of format 1 find their classes.
"""
