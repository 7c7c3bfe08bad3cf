"""`hypexp compare`: tunes every model alike, and then trains the winners over seeds."""
