"""One module for each layout. Each turns a sheet, or a data set's files, into a `Draft`.

`layouts.py` lists the layouts, in the order in which they are tried.
"""
