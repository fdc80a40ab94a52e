"""Runs planned steps on the device: uploads, passes, graphs and sampling."""
