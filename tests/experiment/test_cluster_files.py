"""The cluster files in simulations/."""

import json
import re
from importlib.metadata import version
from importlib.resources import files

import jsonschema
import pytest
import yaml

from tgl_flower.experiment.jobs import jobs_from_overrides


def test_the_cluster_file_follows_rays_schema(root):
    schema = json.loads(files("ray").joinpath("autoscaler/ray-schema.json").read_text())
    cluster = yaml.safe_load((root / "simulations/clusters/ray-cluster.yaml").read_text())
    jsonschema.validate(cluster, schema)


def test_the_kuberay_job_names_the_ray_that_flower_pins(root):
    job = yaml.safe_load((root / "simulations/clusters/kuberay-job.yaml").read_text())
    assert job["spec"]["rayClusterSpec"]["rayVersion"] == version("ray")


@pytest.mark.parametrize("name", ["ray-cluster.yaml", "kuberay-job.yaml"])
def test_the_command_in_each_file_attaches(name, root):
    [line] = re.findall(r"tgl run ([^'\n]+)", (root / "simulations/clusters" / name).read_text())
    [job] = jobs_from_overrides(line.split(), False, None)
    assert (job.settings().engine, job.settings().ray_address) == ("ray", "auto")
