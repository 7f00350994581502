"""netbuilder beside its peers. Run `make benchmark`."""
