"""Target strings, board presets and toolchains."""
