"""The ways of moving bytes. Each fills one table of functions: see state.pxd."""
