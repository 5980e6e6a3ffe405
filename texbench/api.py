"""The public API, which the top-level package exports lazily."""

from texbench._utils.errors import InputError
from texbench.classifiers.kernel_ridge import KernelRidge
from texbench.classifiers.nearest_neighbor import NearestNeighbor
from texbench.classifiers.svm import SVM
from texbench.datasets.dataset import Dataset
from texbench.datasets.protocol import Protocol
from texbench.datasets.splitters import Folds, GivenSplits, GroupsOut, RandomSplits
from texbench.descriptors.base import Descriptor
from texbench.descriptors.baselines import CLBC, CSLBP, LTP, MRELBP
from texbench.descriptors.channels import Channel, PerChannel
from texbench.descriptors.chlbp import CHLBP, CLBP, CRLBP, LBP, OCSCLBP
from texbench.descriptors.color_chlbp import ColorCHLBP
from texbench.descriptors.color_histogram import ColorHistogram
from texbench.descriptors.filters import Gaussian, Median, WeightedLocalGrey
from texbench.descriptors.fusion import Fusion
from texbench.descriptors.histograms import histograms
from texbench.descriptors.joined import Joined
from texbench.descriptors.lbp_var import LBPVAR
from texbench.descriptors.ms_chlbp import MultiScaleCHLBP
from texbench.descriptors.patterns import Ring, mean_of_positive, mean_over_image
from texbench.descriptors.pretrained import Pretrained
from texbench.descriptors.ring_descriptor import PatternDescriptor
from texbench.descriptors.run_lengths import sorted_runs
from texbench.descriptors.sampling import encode_ring, sample_ring
from texbench.descriptors.sclbp import SCLBP
from texbench.evaluation.evaluate import evaluate
from texbench.evaluation.results import Results
from texbench.io.arrays import as_image
from texbench.io.decoding import read_image
from texbench.kernels.chi2 import chi2_distances
from texbench.models.model import Model, load_model
from texbench.models.training import train
from texbench.pipeline.method import Method
from texbench.pipeline.workspace import Workspace
from texbench.transforms.degradation import Degradation

__all__ = [
    "CHLBP",
    "CLBC",
    "CLBP",
    "CRLBP",
    "CSLBP",
    "LBP",
    "LBPVAR",
    "LTP",
    "MRELBP",
    "OCSCLBP",
    "SCLBP",
    "SVM",
    "Channel",
    "ColorCHLBP",
    "ColorHistogram",
    "Dataset",
    "Degradation",
    "Descriptor",
    "Folds",
    "Fusion",
    "Gaussian",
    "GivenSplits",
    "GroupsOut",
    "InputError",
    "Joined",
    "KernelRidge",
    "Median",
    "Method",
    "Model",
    "MultiScaleCHLBP",
    "NearestNeighbor",
    "PatternDescriptor",
    "PerChannel",
    "Pretrained",
    "Protocol",
    "RandomSplits",
    "Results",
    "Ring",
    "WeightedLocalGrey",
    "Workspace",
    "as_image",
    "chi2_distances",
    "encode_ring",
    "evaluate",
    "histograms",
    "load_model",
    "mean_of_positive",
    "mean_over_image",
    "read_image",
    "sample_ring",
    "sorted_runs",
    "train",
]
