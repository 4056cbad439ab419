"""Fits the examples to a site's nodes, and keeps their comments.

An example is a series of paragraphs: its heading, its `nodes`, and each of its tests is one.
"""

import json
import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from orchestrator.cli.examples.as_built import Kind, mended
from orchestrator.plan.build import build_plan
from orchestrator.plan.records import Case
from orchestrator.scenario.load import parse_scenario

FLOORS = {("nvlink", False): 335 / 450, ("pcie", True): 48 / 63, ("network", False): 0.9}
"""Shares of a link's rate, by its kind and by whether the host's memory is one end.

The first two are the example's, for an H100. Other paths, such as PCIe between two GPUs, differ too
much between boards.
"""

_PLANNED_NODES = 8
"""Enough to see which paths there are."""
_TEST = re.compile(r"^  - name: (\S+)", re.MULTILINE)
_FLOOR = re.compile(r'\n    expect: \{bandwidth: ">= \d+ (G[Bb]/s)"\}')
_SCHEMA = "# yaml-language-server: $schema=scenario.schema.json"


def shipped(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8")


def _comment(text: str, indent: str = "") -> str:
    prefix = f"{indent}# "
    return textwrap.fill(text, 100, initial_indent=prefix, subsequent_indent=prefix)


def _switched_off(paragraph: str, why: str, indent: str = "") -> str:
    lines = re.sub(f"^{indent}(?=.)(?!#)", f"{indent}# ", paragraph, flags=re.MULTILINE)
    return f"{_comment(why, indent)}\n{lines}"


def _nodes(kinds: Sequence[Kind]) -> str:
    lines = ["nodes:"]
    for kind in kinds:
        lines += [_comment(f"CHECK: {doubt}", "  ") for doubt in kind.doubts]
        expect = yaml.safe_dump(kind.expect, sort_keys=False, width=1000)
        lines += [f"  - hosts: {json.dumps(kind.hosts)}", "    expect:"]
        lines.append(textwrap.indent(expect.rstrip(), " " * 6))
    return "\n".join(lines)


def _edited(text: str, edit: Callable[[str], str]) -> str:
    return "\n\n".join(map(edit, text.rstrip().split("\n\n"))) + "\n"


def _for_site(name: str, heading: str, kinds: Sequence[Kind]) -> str:
    def edit(paragraph: str) -> str:
        if paragraph.startswith(_SCHEMA):
            return f"{_SCHEMA}\n{_comment(heading)}\nname: {name}"
        if paragraph.startswith("nodes:"):
            return _nodes(kinds)
        if "\ntopology:" in paragraph:
            return _switched_off(paragraph, "Say how your nodes are cabled. For example:")
        return paragraph

    return _edited(shipped(f"{name}.yaml"), edit)


def nightly(kinds: Sequence[Kind]) -> str:
    heading = (
        "Every night. `expect` is what the nodes seem to be built with: check it, and add the "
        "hosts that are like them. There are no bandwidth bounds: each path is judged against like "
        "paths, its link and its own past. docs/nightly.md has the rest."
    )
    return _for_site("nightly", heading, kinds)


def _with_floor(paragraph: str, cases: Sequence[Case]) -> str:
    """By the best link, so that a degraded one does not set the floor."""
    best = max(cases, key=lambda case: case.link.nominal or 0)
    rate = best.link.nominal
    share = FLOORS.get((best.link.kind, best.test.options.get("memory") == "host"))

    def floor(shipped: re.Match[str]) -> str:
        if not share or not rate:
            return "\n    # No floor is known for these paths. Put your contract's in `expect`."
        least = math.floor(round(rate * share * (8 if shipped[1] == "Gb/s" else 1), 1))
        return f'\n    expect: {{bandwidth: ">= {least} {shipped[1]}"}}'

    return _FLOOR.sub(floor, paragraph)


def _acceptance_for(kind: Kind) -> str:
    """Only what goes between two GPUs has a workload for Intel's too."""
    heading = (
        "Before new hardware is signed for. A whole delivery can be slow alike and has no history, "
        "so this has absolute floors. They follow from the links' rates, and `expect` from the "
        "hardware: put in your contract's. The report lists the results by serial number."
    )
    vendors = {device.kind for node in kind.nodes for device in node.devices if device.discrete}

    def edit(paragraph: str) -> str:
        if "nvlinks" not in kind.expect:
            paragraph = paragraph.replace("name: nvlink-", "name: peer-")
        if vendors == {"intel"} and "pairs: same-node" in paragraph:
            return re.sub("workload: cuda-.*", "workload: l0-ipc", paragraph)
        return paragraph

    return _edited(_for_site("acceptance", heading, [kind]), edit)


def _paths(kind: Kind) -> dict[str, list[Case]]:
    """Each test's cases on the nodes as they were built, and on a second one if there is none."""
    found = [node for node in kind.nodes if any(device.discrete for device in node.devices)]
    nodes = [
        mended(node).model_copy(update={"name": f"node{number}"})
        for number, node in enumerate((2 * found)[:_PLANNED_NODES])
    ]
    plan = build_plan(parse_scenario(_acceptance_for(replace(kind, nodes=nodes))), nodes)
    cases = defaultdict(list)
    for case in (case for round in plan.rounds for batch in round for case in batch.cases):
        cases[case.test.name].append(case)
    return cases


def acceptance(kinds: Sequence[Kind]) -> str:
    """For the most common kind, since floors hold for one."""
    kind, paths = kinds[0], _paths(kinds[0])

    def edit(paragraph: str) -> str:
        if not (test := _TEST.search(paragraph)):
            return paragraph
        if not (cases := paths[test[1]]):
            head, tests, body = paragraph.rpartition("tests:\n")
            return head + tests + _switched_off(body, "These nodes have no such path.", "  ")
        if len(kind.nodes) == 1 and cases[0].link.kind == "network":
            paragraph += "\n    optional: true  # Remove this once there is a second host."
        return _with_floor(paragraph, cases)

    return _edited(_acceptance_for(kind), edit)


def sbatch(kinds: Sequence[Kind]) -> str:
    asked = f"--nodes={len(kinds[0].nodes)} --gpus-per-node={kinds[0].expect['gpus']}"
    return re.sub(r"--nodes=\d+ --gpus-per-node=\d+", asked, shipped("nightly.sbatch"))


FILLED = {"nightly.yaml": nightly, "acceptance.yaml": acceptance, "nightly.sbatch": sbatch}
