"""From annotations and videos to batches of clips. Loader workers import nothing else, and never torch."""
