"""Shows the work that the user started by hand, and that holds a GPU, as jobs named `pid:N`."""
