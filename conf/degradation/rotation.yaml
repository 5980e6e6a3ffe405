kind: rotation
strength: 30 # degrees, counter-clockwise
