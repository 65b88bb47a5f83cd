"""How the engine checks, starts and hears from a backend. It imports nothing heavy."""
