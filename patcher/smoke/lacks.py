"""What a rehearsed server is known to lack before it is asked, each with the reason to give."""

from pathlib import Path

from patcher.patching.detect import detect
from patcher.patching.init import init
from patcher.rehearsal.server import Rehearsal
from patcher.rehearsal.shipped import Shipped
from patcher.smoke.launching import CACHING, REASONING, TOOLS
from patcher.smoke.suite import Feature
from patcher.speculation.arguments import values_of
from patcher.tree.layout import has_v063_server

_FLAGS: dict[Feature, str] = {"thinking": REASONING[0], "tools": TOOLS[0], "prefix-cache": CACHING}


def lacks_of(rehearsal: Rehearsal, shipped: Shipped | None) -> dict[Feature, str]:
    lacks = lacks_of_tree(rehearsal.root)
    for feature, flag in _FLAGS.items():
        if values_of(rehearsal.arguments, flag) is None:
            lacks[feature] = f"the launch has no {flag}"
    if shipped and shipped.template is not None and "raise_exception" not in shipped.template:
        lacks["raising-template"] = "the image's chat template raises nothing"
    return lacks


def lacks_of_tree(root: Path | None) -> dict[Feature, str]:
    if root is None:
        return {}
    with init(root, writing=False) as run:
        vllm = detect(run.root).installed("vllm")[0]
        if has_v063_server(vllm):
            return {}
        return {"early-server": f"patcher adds this only to vLLM 0.6.3, and this is {vllm.version}"}
