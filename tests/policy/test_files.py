"""Policies as people save them."""

import json
import random
import re
import textwrap

import pytest
import yaml

from reconciler.policy.errors import PolicyError
from tests.policy.policies import CLEAN, load, refusal

DATA = yaml.safe_load(CLEAN)
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\ndata:\n  notes: hi\n  policy.yaml: |\n" + textwrap.indent(
    CLEAN, "    "
)
SAME = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    **{
        f"{encoding}{' marked' * len(mark)}": (mark + CLEAN).encode(encoding)
        for encoding in ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
        for mark in ["", "\ufeff"]
    },
    "separators": f"# a comment\n---\n---\n{CLEAN}...\n---\n# the end\n",
    "json": json.dumps(DATA, separators=(",", ":")),
    "json with tabs": json.dumps(DATA, indent="\t"),
    "null args": CLEAN.replace("- name: RemoveDuplicates", "- name: RemoveDuplicates\n    args:"),
    "typed args": CLEAN.replace("    args:", "    args:\n      apiVersion: x\n      kind: PodLifeTimeArgs"),
    "exponent": CLEAN.replace("600", "6e2"),
    "hexadecimal": CLEAN.replace("600", "0x2_58"),
    "anchors": "x-namespaces: &spared {exclude: [payments]}\n"
    "common: {a: &a {maxPodLifeTimeSeconds: 600}, b: &b {maxPodLifeTimeSeconds: 1, namespaces: {}}}\n"
    + CLEAN.replace("maxPodLifeTimeSeconds: 600", "<<: [*a, *b]").replace(
        "\n        exclude: [payments]", " *spared"
    ),
    "anchor named twice": "x-a: &age 1\nx-b: &age 600\n" + CLEAN.replace("600", "*age"),
    "tags": CLEAN.replace("600", "!!int '600'").replace("payments", "!!str payments"),
    "config map": CONFIG_MAP,
    "config map as json": json.dumps(yaml.safe_load(CONFIG_MAP)),
    "list": json.dumps({"kind": "List", "items": [yaml.safe_load(CONFIG_MAP)]}),
    "manifests": f"kind: ServiceAccount\n---\n{CONFIG_MAP}---\nkind: Deployment\n",
}
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
MERGES = "a0: &a0 {k: v}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1},' * 9}]}}\n" for n in range(1, 12))
REFUSED = {
    "empty": ("# nothing\n", "the file is empty"),
    "prose": ("hello", "a policy is a mapping"),
    "no version": (CLEAN.partition("\n")[2], "apiVersion: it is missing; write"),
    "other version": (CLEAN.replace("v1alpha2", "v2"), "p.yaml:1: apiVersion: unknown version"),
    "other kind": (CLEAN.replace("DeschedulerPolicy", "Policy"), "p.yaml:2: kind: unknown kind"),
    "helm values": ("deschedulerPolicy: {profiles: []}", "Helm values"),
    "template": (CLEAN.replace("600", "{{ .Values.age }}"), "not yet rendered"),
    "two policies": (f"{CLEAN}---\n{CLEAN}", "p.yaml:17: a second policy"),
    "cut in two": (f"{CLEAN}---\nmaxNoOfPodsToEvictPerNode: 1", "p.yaml:17: a second policy, or a part"),
    "empty config map": ("kind: ConfigMap\ndata: {a: b}", "'ConfigMap' but no policy"),
    "config map line": (CONFIG_MAP.replace("600", "-1"), "p.yaml:14: profiles[0]"),
    "latin-1": (CLEAN.encode("latin-1", "ignore"), "p.yaml:5: byte 0xe9 is not UTF-8"),
    "tab": (CLEAN.replace("      max", "\tmax"), r"\tmaxPodLifeTimeSeconds"),
    "no-break space": (CLEAN.replace("        ex", "\xa0" * 8 + "ex"), "p.yaml:11: the invisible character"),
    "no-break space after a key": (CLEAN.replace("Total: ", "Total:\xa0"), r"Total:\xa07"),
    "fence": (f"```yaml\n{CLEAN}```", "near '```yaml'"),
    "json comment": (json.dumps(DATA, indent=1).replace("{", "{\n// note", 1), "// note"),
    "comment above json": ("// note\n" + json.dumps(DATA, indent=1), "// note"),
    "control": (CLEAN + "\0", "p.yaml:16: the invisible character U+0000"),
    "cut short": (CLEAN[:-8], "this is not YAML or JSON"),
    "norway": (CLEAN.replace("payments", "no"), "exclude[0]: expected text, found false; put it in quotes"),
    "base sixty": (CLEAN.replace("600", "10:00"), "expected a whole number, found '10:00'"),
    "quoted number": (CLEAN.replace("600", "'600'"), "with no quotes"),
    "fraction": (CLEAN.replace("600", "1.5"), "expected a whole number, found 1.5"),
    "huge number": (CLEAN.replace("600", "9" * 5000), "expected a whole number"),
    "tag": (CLEAN.replace("600", "!!python/name:os.system x"), "is not supported"),
    "json repeat": (json.dumps(DATA).replace('"args": {', '"args": {"namespaces": {},'), "keep one"),
    "large": (CLEAN + "#" * 2**20, "larger than 1 MiB"),
    "deep": ("[" * 100, "32 levels"),
    "deep by aliases": (
        "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)),
        "32 levels",
    ),
    "alias explosion": (LAUGHS, "aliases written out"),
    "merge explosion": (MERGES, "aliases written out"),
    "text explosion": (f"a: &a {'x' * 9999}\nb: [{'*a,' * 999}]", "aliases written out"),
    "cycle": ("a: &a [*a]", "inside the anchor that it names"),
    "unknown alias": ("a: *b", "undefined alias 'b'"),
    "flood of keys": (CLEAN + "".join(f"k{n}: 1\n" for n in range(999)), "over 200 unknown keys"),
}


@pytest.mark.parametrize("form", SAME)
def test_a_policy_means_the_same_however_it_is_saved(form):
    assert load(SAME[form]).policy == load(CLEAN).policy


@pytest.mark.parametrize("form", REFUSED)
def test_an_unclear_or_oversized_file_is_refused_with_its_cause(form):
    text, cause = REFUSED[form]
    assert cause in refusal(text)


def test_a_repeated_key_keeps_its_last_value_and_warns():
    policy, warnings = load(CLEAN + "maxNoOfPodsToEvictTotal: 9\n")
    assert policy.settings.max_total == 9
    assert warnings == [
        "p.yaml:16: maxNoOfPodsToEvictTotal: it is also set on line 3; only this last value counts"
    ]


def test_a_leading_zero_is_octal_as_in_kubernetes_and_warns():
    policy, [warning] = load(CLEAN.replace("600", "0600"))
    assert policy.instances[0].args.max_pod_life_time_seconds == 384
    assert "octal" in warning


def test_nesting_that_would_overflow_a_stack_is_refused():
    # A recent libyaml reads ahead, and meets its own limit first.
    assert re.search("32 levels|nesting depth", refusal("[" * 500_000))


@pytest.mark.parametrize("tag", ["!!str", "!"])
def test_a_tag_keeps_a_word_as_text(tag):
    policy, _ = load(CLEAN.replace("payments", f"{tag} no"))
    assert policy.instances[0].args.namespaces.exclude == ["no"]


def test_a_date_stays_text():
    policy, _ = load(CLEAN.replace("payments", "2030-01-31"))
    assert policy.instances[0].args.namespaces.exclude == ["2030-01-31"]


def test_damaged_files_raise_nothing_but_policy_errors():
    rng, refused = random.Random(1), 0
    pieces = [*b"[]{}:-&*!|>'\"#?%\n\t \xff\0", *b"\n" * 5]
    for _ in range(600):
        data = bytearray(rng.choice([CLEAN, CONFIG_MAP, SAME["anchors"], SAME["json"]]).encode())
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 9])] = rng.choices(pieces, k=rng.randrange(3))
        try:
            load(bytes(data))
        except PolicyError as error:
            refused += 1
            assert str(error).startswith("p.yaml")
    assert 100 < refused < 600
