"""Works out where a run is, and how long it has left."""
