"""What answers requests, behind one Protocol: the engine and the detector."""
