"""The folder that `tvmc exec` puts on PYTHONPATH. It must hold no other module."""
