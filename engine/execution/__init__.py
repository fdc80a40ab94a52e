"""Work on the device."""
