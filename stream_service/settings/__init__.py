"""The settings. A flag overrides a variable, which overrides the file."""
