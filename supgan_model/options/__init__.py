"""Reading and typing option files. Nothing here builds a network or reads weights."""
