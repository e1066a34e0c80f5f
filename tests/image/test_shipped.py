"""An image's own launch: what a rehearsal takes of it, and what `verify` and `build` check."""

import json
from pathlib import Path

import pytest

from patcher.image.formats import ContainerConfig
from patcher.image.starting import own_launch
from patcher.rehearsal.shipped import shipped
from patcher.smoke import pipeline
from patcher.smoke.comparison import compare
from patcher.smoke.results import Result
from patcher.tree.filesystem import Directory
from tests.image import making
from tests.image.bases import SITE
from tests.image.making import file, layer
from tests.image.small import SERVER, toml
from tests.rehearsal.qwen_folders import folder_of
from tests.support import patcher, patcher_json, write


def taken(root, scratch, *arguments, **environment):
    variables = [f"{name}={value}" for name, value in environment.items()]
    settings, files = ContainerConfig(cmd=[*SERVER, *arguments], env=variables), Directory(root)
    return shipped(own_launch(settings, files), files, None, scratch)


def test_flags_variables_and_the_template_are_taken(sandbox, tmp_path):
    write(sandbox / "opt/chat.jinja", "{{ messages }}")
    flags = "--gpu-memory-utilization", "0.90", "--served-model-name", "team/llm"
    variables = {"KIT_CACHE_POLICY": "lru", "PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:512"}
    own = taken(sandbox, tmp_path, *flags, "-tp=4", "--chat_template=/opt/chat.jinja", **variables)
    *words, template = own.arguments
    assert words == [*flags, "--tensor-parallel-size", "4", "--chat-template"]
    assert (Path(template).parent, Path(template).read_text()) == (tmp_path, "{{ messages }}")
    assert own.environment == {**variables, "HF_HUB_OFFLINE": "1"}


@pytest.mark.parametrize(
    "words",
    [
        "--host 0.0.0.0",
        "--por 80",
        "--download-d cache",
        "--tokenizer gpt2",
        "--otlp-traces-endpoint collector:4317",
        "--distributed-executor-backend ray",
        "--worker-use-ray",
        "--speculative-model draft",
        '--speculative-config {"model":"/data/head"}',
        "--middleware package.Class",
        "--kit-output ../above",
        "--kit-peer 192.0.2.1",
        "--kit-peer peer:80",
        "--api-key secret",
    ],
)
def test_no_flag_leads_to_a_file_or_a_host(roots, tmp_path, words):
    assert taken(roots(), tmp_path, *words.split()).arguments == []


def test_nor_does_a_variable(roots, tmp_path):
    variables = {"LD_PRELOAD": "a", "PYTHONSTARTUP": "a", "http_proxy": "proxy:80", "HOME": "a"}
    variables |= {"MASTER_ADDR": "peer", "PATCHER_STAGE": "a", "KIT_LOG": "/var/log/kit"}
    own = taken(roots(), tmp_path, **variables)
    assert (own.environment, own.left_out) == ({"HF_HUB_OFFLINE": "1"}, sorted(variables))


def test_verify_checks_the_images_own_command_against_a_model(small, tmp_path):
    small.build()
    model = folder_of(tmp_path / "model")
    report = patcher_json("verify", "--image", small.out, "--model", model, status=1)
    assert report["launch"] == "the image's command"
    assert "Qwen3_5MoeForConditionalGeneration" in json.dumps(report["checks"])


@pytest.mark.parametrize(
    "profile",
    [
        {"root/.bashrc": f"export PYTHONPATH={SITE}:$PYTHONPATH"},
        {"etc/profile.d/sdk.sh": "PYTHONPATH=$SDK/lib64/python3/dist-packages"},
        {"etc/profile": "[ -f /opt/enable ] && . /opt/enable", "opt/enable": f"PYTHONPATH={SITE}"},
    ],
)
def test_a_search_path_that_only_a_profile_sets_stops_the_build(small, profile):
    base = small.base_with(layer(*(file(*item) for item in profile.items())))
    message = small.refusal(1, base=base)
    assert f"only /{list(profile)[-1]} sets it" in message
    advice = message.partition('PYTHONPATH = "')[2].partition('"')[0]
    small.build(base=base, environment={"PYTHONPATH": advice})
    small.build(base=base, command=["bash", "-lc", " ".join(SERVER)])


def test_a_profile_that_only_repeats_pythons_own_site_stops_nothing(small, tmp_path):
    site = "usr/local/lib/python3.10/dist-packages"
    (small.root / site).mkdir(parents=True, exist_ok=True)
    small.vllm.rename(small.root / site / "vllm")
    write(small.root / "root/.bashrc", f"export PYTHONPATH=/{site}")
    assert small.build()["outputs"]


@pytest.mark.parametrize(("before", "status"), [("HTTP 500", 0), ("HTTP 400", 1)])
def test_a_build_shrinks_its_model_and_excuses_only_the_bases_very_failure(
    small, tmp_path, monkeypatch, before, status
):
    def judge_servers(options, plan, report, mtp):
        assert (options.compare, options.shrink, options.shipped.arguments) == (True, True, [])
        report.engine = "rehearsed"
        old, report.results = (
            [Result("chat", "passed"), Result("tools", "failed", came=came)]
            for came in (before, "HTTP 500")
        )
        report.comparison = compare(old, report.results)

    monkeypatch.setattr(pipeline, "judge_servers", judge_servers)
    words = small.words("--rehearse", "--model", folder_of(tmp_path / "model"))
    said = patcher(*words, status=status).output
    assert ("in another way" if status else "fails as its base does in: tools") in said
    assert (small.folder / "out").exists() != status


def rehearsed_build(root, folder, *options, status=0, **keys):
    base = making.layout(folder / "base", making.layer_of(root), Env=[f"PYTHONPATH={SITE}"])
    recipe = write(folder / "a.toml", toml(target="corex", base=base, **keys))
    words = "image", "build", recipe, "--output", f"oci:{folder}/out", "--json", "--rehearse"
    return json.loads(patcher(*words, *options, status=status).stdout)


@pytest.mark.thorough
def test_the_images_variables_reach_its_rehearsal(roots, tmp_path):
    environment = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    report = rehearsed_build(roots(), tmp_path, command=SERVER, environment=environment, status=1)
    assert "expandable_segments" in report["smoke"]["cause"][0]
    assert not (tmp_path / "out").exists()


@pytest.mark.thorough
def test_a_kits_base_is_published_with_a_fault_of_its_own(roots, tmp_path):
    command = [*SERVER, "--disable-frontend-multiprocessing", "--max-logprobs", "1"]
    only = "--", "--only", "chat,logprobs,tools"
    report = rehearsed_build(roots("kit"), tmp_path, *only, command=command)
    assert report["smoke"]["comparison"]["still_failing"] == ["logprobs"]
    assert report["smoke"]["checks"][-1]["reason"] == "the launch has no --enable-auto-tool-choice"
    assert report["outputs"]
