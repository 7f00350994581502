"""The passes that finish a staged program after all of its code has been evaluated. `pipeline` lists them."""
