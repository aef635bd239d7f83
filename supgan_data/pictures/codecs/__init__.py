"""Reading and writing each kind of file. `decoding` and `encoding` choose among these."""
