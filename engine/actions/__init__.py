"""Changes jobs that exist, and the deck that holds them."""
