"""The two stages of each kind of plan."""
