"""Replicas on Ray, behind one API. Only `launch` may be imported without Ray."""
