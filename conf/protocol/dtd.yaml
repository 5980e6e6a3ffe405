# Cimpoi et al., 2014. 47 describable textures, 120 colour images of each.
# texbench has not been run on the real images.
title: DTD
dataset:
  folder: dtd
  images: 5640
  pixels: 230000
  archive: sha256:e42855a52a4950a3b59612834602aa253914755c95b0cff9ead6d07395f8e205
  lists:
    - [[labels/train1.txt, labels/val1.txt], [labels/test1.txt]]
    - [[labels/train2.txt, labels/val2.txt], [labels/test2.txt]]
    - [[labels/train3.txt, labels/val3.txt], [labels/test3.txt]]
    - [[labels/train4.txt, labels/val4.txt], [labels/test4.txt]]
    - [[labels/train5.txt, labels/val5.txt], [labels/test5.txt]]
    - [[labels/train6.txt, labels/val6.txt], [labels/test6.txt]]
    - [[labels/train7.txt, labels/val7.txt], [labels/test7.txt]]
    - [[labels/train8.txt, labels/val8.txt], [labels/test8.txt]]
    - [[labels/train9.txt, labels/val9.txt], [labels/test9.txt]]
    - [[labels/train10.txt, labels/val10.txt], [labels/test10.txt]]
  files:
    - ['dtd/(?:images/)?([^/]+/[^/]+\.jpg)', '{0}']
    - ['dtd/(labels/(?:train|val|test)\d+\.txt)', '{0}']
  sources:
    - - https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz
