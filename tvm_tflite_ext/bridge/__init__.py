"""All that knows TVM's frontends and graph IRs: from a checked graph to Relax or Relay, and on.

`hook` patches TVM's TFLite frontend. TVM's own loop then calls the handlers of a `conversion`,
which run converters against a `backend`: the builder in `relax/` or that in `relay/`.
"""
