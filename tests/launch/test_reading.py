import contextlib
import json
import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from patcher.errors import BadInput
from patcher.launch import from_argv, read_launch
from patcher.launch.command import has_gap
from patcher.launch.shell import Shell
from tests.launch.miniature import SERVER
from tests.support import write

FLAGS = ("--model", "/model", "-tp", "4")
LINE = f"{SERVER} {shlex.join(FLAGS)}"
ARGV = json.dumps(LINE.split())


@pytest.fixture
def read(tmp_path):
    return lambda text, name="launch": read_launch(write(tmp_path / name, text))


@pytest.mark.parametrize(
    "text",
    [
        f"#!/bin/bash\nset -euo pipefail\n# don't run {SERVER} --old\nexec {LINE}  # it's new\n",
        f"{SERVER} \\\n  --model /model \\\n  -tp 4\n",
        f"{SERVER} --model /model\n  -tp 4\necho done",
        f"{SERVER} --model\n/model -tp\n4",
        f"{SERVER} --model /model `# the weights` \\\n -tp 4",
        f"nohup {LINE} > server.log 2>&1 &\nwait",
        f"pkill -f vllm.entrypoints.openai.api_server; echo {SERVER}; {LINE} |& tee log",
        f"cat <<'END'\nit's {SERVER}\nEND\n{LINE}",
        f"sudo -E env A=1 timeout 1h /usr/local/bin/{LINE.replace(' -m', ' -u -m', 1)}",
        f"bash -lc '{LINE}'",
        f"docker run --rm -v /a:/model image:1 {LINE}",
        f'M=/model; N=4\n{SERVER} --model "${{M}}" -tp $N',
        f'A=(--model /model  # weights\n)\nA+=(-tp 4)\n{SERVER} "${{A[@]}}"',
        f"COMMAND='{LINE}'\neval $COMMAND",
        f"start() {{\n  {LINE}\n}}\nif true; then start; fi",
        f"```bash\n$ {LINE}\n```\n",
        f"\ufeff{SERVER} \\\r\n --model /model -tp 4\r\n",
        LINE.encode("utf-16"),
        ARGV,
        ARGV.replace('"4"', "4"),
        f"CMD {ARGV}",
        f"FROM base\nENV N=4\nCMD {SERVER} \\\n # weights\n --model /model -tp $N",
        f"ENTRYPOINT {json.dumps(SERVER.split())}\nCMD {json.dumps(FLAGS)}",
        f"concurrency: 1\ncommand: {ARGV}\nenv:\n",
        f"command: [bash, -c, '{LINE}']",
        f"command: {LINE}",
        f'{{"command": {ARGV}}}',
    ],
)
def test_every_spelling_gives_the_same_arguments(read, text):
    launch = read(text)
    assert (launch.entry, launch.arguments, launch.broken_lines) == ("module", FLAGS, ())


@pytest.mark.parametrize(
    "words",
    [
        r"""'{"a": "$A"}' "x $A y" a\ b "" "\"\$\\" a#b""",
        '$A "$A" x${A}y $E "$E" ${E:-d e} "${E:-d e}" ${E-d} ${A:+--on} ${E:+--off}',
        '"${L[@]}" ${L[@]} "${L[*]}" $L "${N[@]}" "${E:-${A}}"',
    ],
)
def test_words_are_those_that_bash_makes(read, words):
    setting = "A=' one  two'; E=; L=('a b' c); N=()\n"
    ran = subprocess.run(["bash", "-c", f"{setting}printf '%s\\0' {words}"], capture_output=True)
    expected = ran.stdout.decode().split("\0")[:-1]
    assert list(read(f"{setting}{SERVER} {words}").arguments) == expected


def test_only_what_is_exported_reaches_the_server(read):
    launch = read(f"export A=1 B\nB=2\nC=3\nD=4 true\ncd /srv && cd app && E=$C {SERVER}")
    assert launch.environment == {"A": "1", "B": "2", "E": "3"}
    assert launch.directory == "/srv/app"


def test_a_container_has_its_own_environment(read):
    launch = read(f"export A=1; cd /host; docker run -e B=2 -w /work image {SERVER}")
    assert (launch.environment, launch.directory) == ({"B": "2"}, "/work")


@pytest.mark.parametrize(
    "before",
    [
        "",
        "N=$(nproc)",
        "N=1; if many; then N=4; fi",
        "N=1; [ -e /dev/x ] && N=4",
        "case $1 in a) N=1;; *) N=4;; esac",
        "N=1; for N in 2 4; do",
        "(N=4)",
    ],
)
def test_a_value_that_takes_a_run_stays_unknown(read, before):
    assert has_gap(read(f"{before}\n{SERVER} -tp $N").arguments[1])


def test_nothing_is_run(read, tmp_path):
    read(f"touch {tmp_path}/ran\n{SERVER} --port $(touch {tmp_path}/ran)")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        f"#!/bin/sh\n{SERVER} --model /model\n -tp 4",
        f"{SERVER} \\\n --model /model \\ \n -tp 4",
        f"{SERVER} \\\n --model /model \\ # weights\n -tp 4",
        f"{SERVER} \\\n --model /model\n -tp 4",
        f"{SERVER} --model /model \\\n # --old 1 \\\n -tp 4",
    ],
)
def test_a_broken_continuation_is_noticed(read, text):
    launch = read(text)
    assert (launch.arguments, launch.broken_lines) == (FLAGS, (2,))


def test_yaml_values_stay_as_written(read):
    launch = read(
        "concurrency: 8\ncommand: [vllm, serve, no, 0.90, 010, 1e3, $(PORT)]\n"
        "env:\n- {name: A, value: 3600}\n- {name: B, value: off}\n- name: C\n"
    )
    assert launch.arguments[:4] == ("no", "0.90", "010", "1e3")
    assert has_gap(launch.arguments[4])
    assert launch.environment == {"A": "3600", "B": "off", "C": ""}
    assert (launch.entry, launch.concurrency) == ("serve", 8)


def test_an_argv_needs_no_file():
    launch = from_argv(["sh", "-c", f"{SERVER} -tp $N"], {"N": "2"}, "the recipe", "/work")
    assert (launch.arguments, launch.directory) == (("-tp", "2"), "/work")


_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
BAD = {
    "found none": "./start.sh",
    "found 2": f"{LINE}\n{LINE}",
    "quote on line 2 is never closed": f"\n{SERVER} --model 'a",
    "control characters": b"\x7fELF\0\0",
    "limit of 256 KiB for": "#" * 300_000,
    "limit of 4 MiB": "A=xx\n" + "A=$A$A\n" * 60,
    "longer than the limit": f"a: &a {'x' * 9999}\ncommand: [{'*a, ' * 99}]",
    "each item of `command`": f"{_BOMB}command: *a60",
    "nested too deeply": "command:\n" + "- " * 900,
    "launch:2: not YAML": "command: [a]\n\tenv: b",
    "`command` to be a list": "concurrency: 1",
    "`command` twice": f"command: {ARGV}\ncommand: {ARGV}",
    "`concurrency` to be a whole number": f"concurrency: many\ncommand: {ARGV}",
    "`name` of each item": f"command: {ARGV}\nenv: [{{value: 1}}]",
    "not JSON": '["python3",',
    "item 2": '["python3", null]',
}


@pytest.mark.parametrize("message", BAD)
def test_what_is_no_launch_is_refused(read, message):
    with pytest.raises(BadInput, match=message):
        read(BAD[message])


_PIECES = [SERVER, "${", "<<", "A=", ":-", "if", "fi", "eval", "sh -c", *"$}()'\"`\\\n;&<# "]


@given(st.lists(st.sampled_from(_PIECES), max_size=20).map("".join))
def test_any_script_is_read_or_refused(text):
    with contextlib.suppress(BadInput):
        Shell("script").follow_script(text)
