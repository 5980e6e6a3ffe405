# Backes, Casanova and Bruno, 2012. 191 classes of 12 colour images.
title: USPTex
train_per_class: 6
repeats: 100
dataset:
  folder: usptex
  images: 2292
  pixels: 16384
  sha256: eff7bdf4cdce00ca3a4b8f285f5b6d19a5b1716a846c169a31cb6a33d7a2c5c4
  lists_sha256: f8292d6b8cb38d176933d9ed224877774c08abbdc51b64f64e11c0f53e03ac68
  pattern: "{class}C*"
  files:
    - ['USPTex[^/]*/(\d+C\d\d\.png)', '{0}']
  sources:
    - - https://codeload.github.com/a287324/2017_texture_classification-LBP/tar.gz/43a5f065da53da2932c508973904fb4f2d81b948
