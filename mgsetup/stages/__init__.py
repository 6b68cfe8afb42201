"""One file for each kind of stage. `kind` says what a kind is, and `registry` lists them."""
