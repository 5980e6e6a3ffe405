defaults: [default]

app_name: texbench
template: |
  texbench: texture classification, and a benchmark for it.

    texbench                                          a demo table, with no download
    texbench experiment=table1                        the CHLBP paper's Table I
    texbench descriptor=chlbp neighborhood=p24r3 alg=3 protocol=outex_tc12
    texbench -m descriptor=clbp,chlbp alg=0,1,2,3 protocol=uiuc        a sweep
    texbench images=photos descriptor=color_chlbp     one subdirectory per class
    texbench task=extract images=photos               features.npz, features.csv
    texbench task=train images=photos descriptor=color_chlbp           model.texbench
    texbench task=predict model=FILE query=new        predictions.csv
    texbench task=map model=FILE query=slide.tif      map.csv, map.png
    texbench task=report runs=outputs/a,outputs/b     tables and tests from stored runs
    texbench task=replay runs=outputs/a               recompute a run and compare the results

  Select an option with group=option, and override it with group.setting=value:

  $APP_CONFIG_GROUPS
  Other settings:

    neighborhood.points, neighborhood.radius     P and R; lists select multiple scales
    alg=0|1|2|3, conventions=exact|paper, channels=luma|rgb|opponent
    descriptor.model, descriptor.device          a Hugging Face network, and its PyTorch device
    classifier.class_weight=balanced             for imbalanced classes
    images=PATH                                  a directory, or a CSV, zip, tar or .npz file
    bands=[4,3,2]                                the bands to use, numbered from 1
    intensity_range=[0,4095]                     the values of black and white
    window, overlap                              the sliding windows of task=map
    trusted, network, device                     for loading a model
    protocol.train_per_class, protocol.repeats   the random splits
    protocol.folds=K|groups                      cross-validation instead
    'protocol.pattern={class}/{group}/*'         classes, groups and splits from paths
    protocol.columns.label=NAME                  a CSV column; also file, group, split, mask
    protocol.masks=true|objects                  apply mask files, or one sample per object
    protocol.mask_label=N                        the mask value to select
    protocol.group_retakes=false                 no groups from names or near-duplicates
    baseline=METHOD, measure=time_per_image      for comparisons
    seed, jobs, output_dir, overwrite, data_dir, cache_dir, cache_size

  --cfg job prints a command's config, and --config-dir DIR adds your own configs.
