"""Readers of exports, one module for each layout. Each turns a sheet or files into a `Draft`.

`layouts.py` lists the layouts, in the order in which they are tried.
"""
