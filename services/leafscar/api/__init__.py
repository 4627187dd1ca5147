"""The gRPC surface. Servicers translate; the work is done in the packages that they call."""
