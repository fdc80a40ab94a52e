"""`/openapi.json`: the description of the HTTP routes."""
