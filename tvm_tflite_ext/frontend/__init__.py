"""The hook into TVM's TFLite frontend, and the Relax and Relay forms of the builder."""
