"""What the engine and the backends both need. It imports nothing heavy."""
