kind: scale
strength: 0.7 # the scale factor; 1 is the identity
