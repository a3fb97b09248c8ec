"""`make hardware`: pack what a machine with a GPU and no network needs, and run everything there."""
