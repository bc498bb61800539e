"""Records in Redis: their schema, keys and connections, and the scripts that write them."""
