# Caputo, Hayman and Mallikarjuna, 2005. 11 materials of four samples, 108 colour images of each.
# texbench has not been run on the real images.
title: KTH-TIPS2b
dataset:
  folder: kth_tips2b
  images: 4752
  pixels: 40000
  archive: sha256:b2f70055f916af92be3761d868fb386944ec4e1473b71ebe39765d69ad358c1f
  pattern: "{class}/{group}/*"
  train_groups: [1, 3] # published results train on one or on three samples per class
  files:
    - ['KTH[-_]TIPS2-?b/(\w+/sample_[a-d]/[^/]+\.png)', '{0}']
  sources:
    - - https://www.csc.kth.se/cvap/databases/kth-tips/kth-tips2-b_col_200x200.tar
