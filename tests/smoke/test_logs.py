import pytest

from patcher.client.logs import read_log
from patcher.targets import load_target
from tests.smoke.smoking import outcomes, smoke
from tests.support import write

LINES = load_target("corex").log
KERNELS = [(name, line) for name, lines in LINES.kernels.items() for line in lines]
HEALTHY = "WARNING 01-02 Failed to import from vllm._C with ImportError: an error\n" + "".join(
    f"\x1b[1;36m(VllmWorkerProcess pid=7)\x1b[0;0m INFO 01-02 {line}\n" for _, line in KERNELS
)


def judged(tmp_path, log, *arguments, status=0):
    path = write(tmp_path / "server.log", log)
    return outcomes(smoke("--only", "log-*", "--log", path, *arguments, status=status))


@pytest.mark.parametrize("log", [HEALTHY, HEALTHY.encode("utf-16"), b"\xff\0" + HEALTHY.encode()])
def test_a_healthy_log_passes(tmp_path, log):
    assert list(judged(tmp_path, log, "--kernels").values()) == ["passed"] * 4


@pytest.mark.parametrize(("kernel", "line"), KERNELS)
def test_a_missing_kernel_line_fails(tmp_path, kernel, line):
    found = judged(tmp_path, HEALTHY.replace(line, ""), "--kernels", status=1)
    assert [name for name in found if found[name] == "failed"] == [f"log-kernel-{kernel}"]


@pytest.mark.parametrize("line", LINES.bad)
def test_a_bad_line_fails_on_any_image(tmp_path, line):
    found = judged(tmp_path, f"{HEALTHY}WARNING {line}\n", status=1)
    assert (found["log-errors"], found["log-kernel-gdn"]) == ("failed", "skipped")


def test_a_root_says_whether_kernels_are_expected(tmp_path):
    site = tmp_path / "root/usr/local/corex/lib64/python3/dist-packages"
    write(site / "vllm/__init__.py", "")
    root = ("--root", tmp_path / "root")
    assert judged(tmp_path, "INFO Started", *root)["log-kernel-gdn"] == "skipped"
    write(site / "vllm/corex_gdn.so", "")
    assert judged(tmp_path, "INFO Started", *root, status=1)["log-kernel-gdn"] == "failed"


def test_a_root_says_whose_lines_to_look_for(tmp_path):
    write(tmp_path / "root/usr/lib/python3/dist-packages/vllm/__init__.py", "")
    write(tmp_path / "root/opt/maca/Version.txt", "")
    root = ("--root", tmp_path / "root")
    assert judged(tmp_path, "INFO Started", *root) == {"log-errors": "passed"}
    assert "log-kernel-gdn" in judged(tmp_path, "INFO Started", *root, "--target", "corex")
    assert judged(tmp_path, "AsyncEngineDeadError", *root, status=1) == {"log-errors": "failed"}


def test_an_empty_log_proves_nothing(tmp_path):
    assert judged(tmp_path, "\n", status=5)["log-errors"] == "skipped"


def test_the_cause_is_the_first_error_and_not_the_last_line(tmp_path):
    crash = (
        "Traceback (most recent call last):\n    raise ValueError(message)\n"
        + "ERROR 01-02 ValueError: Following weights were not initialized: mtp.fc\n" * 2
        + "  File 'engine.py', line 1\n" * 200
        + "RuntimeError: Engine process failed to start\nGoodbye\n"
    )
    assert read_log(write(tmp_path / "log", HEALTHY + crash), LINES).cause == [
        "line 11: ERROR 01-02 ValueError: Following weights were not initialized: mtp.fc",
        "line 213: RuntimeError: Engine process failed to start",
    ]


def test_without_an_error_the_end_is_shown(tmp_path):
    findings = read_log(write(tmp_path / "log", HEALTHY + "INFO Loading weights\n"), LINES)
    assert (findings.has_errors, findings.cause[-1]) == (False, "line 9: INFO Loading weights")
