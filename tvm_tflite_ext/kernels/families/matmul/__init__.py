"""The product of two matrices that are both computed at run time, so the kernel itself packs."""
