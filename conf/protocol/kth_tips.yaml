# Hayman et al., 2004, greyscale edition. 10 classes of 81 images.
title: KTH-TIPS
train_per_class: 40
repeats: 100
dataset:
  folder: kth_tips
  images: 810
  pixels: 40000
  sha256: 0fadd2b533849b3e377ddd36572f2f34ef1d532500050def4b5ef9682dc86792
  lists_sha256: 8f8ebd2f49d590f065210ac32776cae7995b86b1ac8851d81c5c9a3c2d616ed7
  files:
    - ['KTH[-_ ]?TIPS[^/]*/(\w+/[\w-]+\.png)', '{0}']
  sources:
    - - https://www.csc.kth.se/cvap/databases/kth-tips/kth_tips_grey_200x200.tar
    - - https://codeload.github.com/LeoHaoVIP/Texture-Classification-Based-on-Filter-Banks/tar.gz/b0d511c64d4777e10c3ec63d36a3671d7f1c7a45
