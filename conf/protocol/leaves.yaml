# 1200Tex: Casanova, Sa and Bruno, 2009. 20 species of 20 leaves, with three colour windows of each.
title: Leaves
train_per_class: 30 # all three windows of ten leaves
repeats: 100
dataset:
  folder: leaves
  images: 1200
  pixels: 16384
  sha256: a3a72c5d9be83c44a0d7d1db117bcff4dbae43aa0ae449257018f9bd66ff7a12
  lists_sha256: 8fd1e32e417c12fc1f4998e9c6e2528d361cafe6a1ba514f71bb4f4b963d0c09
  pattern: "{class}/{group}_w*"
  files:
    - ['\b(\d+/c\d\d_\w+_w\d\d\.png)', '{0}']
  sources:
    - - https://codeload.github.com/JoaoPedroCAS/LayerImpact-TextureClassification/tar.gz/8091e8d4592bcb4275040c3e2bb3f7727f0ac280
