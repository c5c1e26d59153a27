"""From a program to places in memory and kernel calls, as plain data. `schedule` makes the plan."""
