"""From a program to places in memory and kernel calls, as plain data.

`tensors` finds which buffers share memory and when they live, which is the same for every CPU.
`planner` adds what one CPU's kernels need, and makes the plan.
"""
