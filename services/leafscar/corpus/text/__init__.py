"""Pure functions on text: cutting it into chunks, and the forms in which it is indexed and compared."""
