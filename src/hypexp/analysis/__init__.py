"""Groups runs, and computes their statistics, winners and verdicts. It draws and words nothing."""
