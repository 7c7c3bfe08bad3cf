"""Max-pool, batch norm and GELU as one operation, which lies between airbench's convolutions."""
