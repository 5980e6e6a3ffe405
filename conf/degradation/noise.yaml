kind: noise
strength: 0.25 # the noise's standard deviation, relative to the image's
