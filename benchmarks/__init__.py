"""ResultQL measured against its peers. Run `make bench ARGS=--help`."""
