"""The gate, the gRPC door and the servicers. Servicers translate; the packages that they call do the work."""
