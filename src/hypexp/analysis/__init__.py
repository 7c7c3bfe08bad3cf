"""From run folders to means, winners, intervals and verdicts. It draws nothing and prints nothing."""
