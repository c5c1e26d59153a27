"""All that knows TVM's frontends and graph IRs."""
