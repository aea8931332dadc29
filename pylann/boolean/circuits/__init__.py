"""Boolean functions as circuits of AND gates: building them, counting and sampling."""
