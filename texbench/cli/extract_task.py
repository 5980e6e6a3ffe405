"""The task that exports features."""

from texbench._utils.logging import log_lines
from texbench.cli.job import Job
from texbench.datasets.objects import ObjectRef
from texbench.datasets.scan import Purpose
from texbench.datasets.summary import format_headline
from texbench.pipeline.extraction import extract_features
from texbench.pipeline.memory import check_memory
from texbench.reporting import exports


def run_extract_task(job: Job) -> None:
    """Write the features of each image or object of `job` to features.npz and features.csv."""
    (trial,) = job.trials
    tags = trial.method.extractor.get_tags()
    purpose = Purpose.EVALUATE if tags.requires_fit and tags.requires_labels else Purpose.EXTRACT
    data = job.workspace.load_dataset(trial.protocol, purpose)
    check_memory(trial.method, len(data.images), train_count=0)
    description = [format_headline(data), *data.notes]
    log_lines(description)
    file_names = ["features.npz", "features.csv"]
    output = job.check_output_directory("extract.yaml", file_names, {data.title: data.digest})
    descriptor, described, features = extract_features(
        trial.method.extractor, trial.protocol, data, trial.seed, job.workspace
    )
    description = [format_headline(described), *described.notes]
    with job.publish_files(output, job.get_metadata() | {"read": [description]}) as directory:
        exports.write_features(directory, described, descriptor, features)
    unit = "objects" if isinstance(described.images[0], ObjectRef) else "images"
    print(f"{len(features)} {unit}, {features.shape[1]} features each")
