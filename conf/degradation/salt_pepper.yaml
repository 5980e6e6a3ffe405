kind: salt_pepper
strength: 0.05 # the fraction of pixels set to black or white
