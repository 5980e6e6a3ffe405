# Dana et al., 1999, as Varma and Zisserman's greyscale crops. 61 classes of 92 images.
# texbench has not been run on the real images.
title: CUReT
train_per_class: [46, 23, 12, 6]
repeats: 100
dataset:
  folder: curet
  images: 5612
  pixels: 40000
  archive: sha1:36efb9be053917b88186e2ce1f07c0e8bf0e36eb
  files:
    - ['\b(sample\d\d/\d\d-\d+\.png)', '{0}']
  sources:
    - - http://www.robots.ox.ac.uk/~vgg/research/texclass/data/curetgrey.zip
