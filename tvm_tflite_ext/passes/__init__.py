"""Rewrites of a program that keep its results. `pipeline` has their order."""
