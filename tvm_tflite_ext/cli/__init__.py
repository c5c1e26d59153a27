"""The command line: one module per command, with arguments and printing only."""
