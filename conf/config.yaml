defaults:
  - _self_
  - task: evaluate
  - classifier: nn_chi2 # a descriptor's config can override this
  - descriptor: chlbp
  - neighborhood: null
  - protocol: demo
  - degradation: none
  - experiment: null
  - override hydra/help: texbench
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

# null selects the descriptor's default.
neighborhood: { points: null, radius: null }
alg: null # 0, 1, 2 or 3
conventions: null # exact or paper
channels: null # luma, rgb or opponent

protocol: { title: null, dataset: null, train_per_class: null, repeats: null, folds: null }
experiment: {}

images: null # a directory, a CSV file of image paths and labels, or a zip, tar or .npz file
bands: null # the bands to use, numbered from 1, as in [4,3,2]; default: all
intensity_range: null # [black,white]; default: one range inferred for the data set
query: null # the input images of task=predict or task=map
window: null # task=map's window size, N or [height,width]; default: the training image size
overlap: null # the fraction by which adjacent windows overlap; default: 0.5

model: null # a model file written by task=train
trusted: null # additional classes that the model may load, as [module.Class]
network: null # the directory of the model's pretrained network, if it has moved
device: null # the PyTorch device of that network; default: cpu

runs: null # comma-separated run directories for task=report and task=replay
seed: 0
measure: null # time_per_image also times each descriptor

baseline: null # the reference method of the significance tests; default: the first
jobs: null # the thread count; default: all cores, or those that the launcher allocates
output_dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
overwrite: false # whether to replace another run's results in output_dir
data_dir: ${oc.env:TEXBENCH_DATA,null}
cache_dir: ${oc.env:TEXBENCH_CACHE,null}
cache_size: 10 # GB

hydra: # texbench writes the run's metadata itself, and only after the run has results
  run: { dir: . }
  output_subdir: null
  job: { chdir: false }
  sweeper: { params: {} } # the parent node that +hydra.sweeper.params.KEY= requires
  sweep:
    dir: ${output_dir}
    subdir: ${hydra.job.num}
