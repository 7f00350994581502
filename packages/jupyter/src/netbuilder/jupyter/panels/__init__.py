"""The parts of the inspector. Each renders an `Inspection` as HTML."""
