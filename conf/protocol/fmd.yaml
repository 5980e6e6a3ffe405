# Sharan, Rosenholtz and Adelson, 2009. Ten materials, 100 colour photographs of each.
title: FMD
train_per_class: 50
repeats: 100
dataset:
  folder: fmd
  images: 1000
  pixels: 196608
  sha256: f8b7f5989105ebe30ca1a628b5408b47543e5607e5695c0fedf01250871ebe91
  lists_sha256: c5904c3695d1ce9a9d1b81c72c2c386003e7b5e7d86f102eaf0474bcdf4eb08f
  files: # excludes the mask files, which have the same names
    - ['(?<!mask/)\b([a-z]+/[a-z]+_[a-z]+_\d+_new\.jpg)', '{0}']
  sources:
    - - https://people.csail.mit.edu/celiu/CVPR2010/FMD/FMD.zip
    - - https://codeload.github.com/JoaoPedroCAS/LayerImpact-TextureClassification/tar.gz/f94986c8ceb478d2c94bd1713302139dfcdaa24c
