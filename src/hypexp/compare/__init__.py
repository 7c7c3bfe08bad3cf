"""`hypexp compare`: a driver that tunes every model alike, and then trains the winners over seeds."""
