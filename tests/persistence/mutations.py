"""Random damage to a model file. To fuzz for longer: `python -m persistence.mutations SECONDS`."""

import copy
import json
import random
import sys
import tempfile
import time
import warnings
from pathlib import Path

import briskfit as bf
from briskfit.nn.saving import catalogue
from persistence.support import opened, rewrite, varied_data

SAMPLE = Path(__file__).with_name("version_1.safetensors")

_ODD = [None, True, -1, 0, 1, 2, 3, 10**5, 10**9, 2**63, 10**40, 0.5, 1e308, "", "same", "\ud800"]
_ODD += [[], {}, [[]], [10**9], {"$float": "nan"}, {"$tuple": []}, {"$tuple": [10**6, 10**6]}]
_ODD += [{"$same": 0}, {"$same": 3}, {"$value": 0}, {"$value": 99}, {"$name": "os.system"}]


def _places(tree):
    """Every container in the tree, with each of its keys."""
    if isinstance(tree, dict | list):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from _places(tree[key])


def _mutate(tree, draw):
    places = list(_places(tree))
    (holder, key), (other, other_key) = draw.choice(places), draw.choice(places)
    way, name = draw.randrange(8), draw.choice(list(catalogue.entries()))
    if way == 0:
        del holder[key]
    elif way == 1:
        holder[key] = copy.deepcopy(other[other_key])
    elif way == 2:
        holder[key] = {"$name": name}
    elif way == 3 and (named := [(h, k) for h, k in places if k in ("$class", "$name")]):
        holder, key = draw.choice(named)
        holder[key] = name
    else:
        holder[key] = copy.deepcopy(draw.choice(_ODD))


def damage(path, seed):
    draw, content = random.Random(seed), bytearray(SAMPLE.read_bytes())
    end = 8 + int.from_bytes(content[:8], "little")
    if seed % 8 == 0:
        for _ in range(draw.randint(1, 4)):
            content[draw.randrange(draw.choice([9, end, len(content)]))] = draw.randrange(256)
        path.write_bytes(content)
    elif seed % 8 == 1:
        _mutate(header := json.loads(content[8:end]), draw)
        text = json.dumps(header).encode()
        path.write_bytes(len(text).to_bytes(8, "little") + text + content[end:])
    else:
        metadata, document, tensors = opened(SAMPLE)
        for _ in range(draw.choice([1, 1, 2, 4])):
            _mutate(document["model"] if draw.random() < 0.5 else document, draw)
            document.setdefault("model", {})
            if not any(_places(document["model"])):
                break
        rewrite(path, metadata, document, tensors)


def loads(path, seed, use=False):
    """Whether a damaged file still loads, and with `use` trains. Only our errors are expected."""
    damage(path, seed)
    try:
        with warnings.catch_warnings(action="ignore"):
            model = bf.load(path)
            if use:
                model.fit(*varied_data(), verbose=0)
    except bf.BriskfitError:
        return False
    return True


if __name__ == "__main__":
    began, outcomes, slowest = time.monotonic(), [], (0.0, 0)
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else random.getrandbits(32)
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < began + float(sys.argv[1]):
            seed, start = seed + 1, time.process_time()
            try:
                outcomes.append(loads(Path(folder, "model.safetensors"), seed, use=True))
            except BaseException:
                print(f"Failed at seed {seed}")
                raise
            slowest = max(slowest, (time.process_time() - start, seed))
    print(f"{len(outcomes)} files, of which {sum(outcomes)} loaded and trained")
    print(f"The slowest took {slowest[0]:.2f} s, at seed {slowest[1]}")
