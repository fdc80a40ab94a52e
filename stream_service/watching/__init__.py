"""`watch`: one source through the same scheduler as the service's, with no server."""
