"""Max-pool, batch norm and GELU as one operation: all that lies between two of airbench's convolutions."""
