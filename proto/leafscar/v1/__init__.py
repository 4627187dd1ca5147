"""Generated messages and stubs of the `leafscar.v1` API. `make stubs` writes them."""
