"""One module for each layout. Each turns a sheet, or a data set's files, into a `Draft`."""
