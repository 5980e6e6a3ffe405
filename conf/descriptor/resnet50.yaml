# @package _global_
defaults:
  - override /classifier: kernel_ridge

descriptor:
  _target_: texbench.Pretrained
  model: microsoft/resnet-50
