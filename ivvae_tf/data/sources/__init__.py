"""One module for each kind of source. Each gives `Records`."""
