"""LiteRT's Interpreter on our executor. Errors have LiteRT's types, with ours as their cause."""
