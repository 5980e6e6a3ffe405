# Song and Yan, 2013. Six classes of steel surface defect, 300 greyscale images of each.
title: NEU
train_per_class: [150, 10]
repeats: 100
dataset:
  folder: neu
  images: 1800
  pixels: 40000
  sha256: 36e7e68375b4c6d471e628beb3cec3bad525965db799c8a832c31da7d230308c
  lists_sha256: 3d3f4e30d7b56e2cbf4a9d8e4d21c23247d78494d6f4ddb211320b099b1de728
  files:
    - ['\b(Cr|In|PS|Pa|RS|Sc)(_\d+\.bmp)', '{0}/{0}{1}']
  sources:
    - - https://codeload.github.com/BMDroid/CNN_TextureClassification/tar.gz/c5b90d18961c5bbb333fb16de18b0b308f34de40
