# The data that `images=` selects. Without a predefined split: 10 stratified random 50/50 splits.
train_per_class: null
repeats: null
