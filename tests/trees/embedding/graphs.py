"""Small hierarchies, and slow but plain versions of what the package computes."""

import random

import torch

from hypexp.config.embed import EmbedConfig
from hypexp.trees.hierarchy import build_hierarchy

CPU = torch.device("cpu")
ANIMALS = [
    ("mammal", "animal"), ("bird", "animal"), ("dog", "mammal"), ("cat", "mammal"),
    ("émeu", "bird"), ("NA", "bird"), ("007", "dog"), ("7", "cat"),
]  # fmt: skip


def random_links(size, seed=0, second_parents=0.15):
    draw = random.Random(seed)
    links = [(node, draw.randrange(node)) for node in range(1, size)]
    links += [(node, draw.randrange(node)) for node in range(1, size) if draw.random() < second_parents]
    return [(f"n{child}", f"n{parent}") for child, parent in links]


def random_hierarchy(size, **options):
    return build_hierarchy(random_links(size, **options))


def ancestors_of(hierarchy, node):
    return hierarchy.ancestors[hierarchy.starts[node] : hierarchy.starts[node + 1]].tolist()


def write_table(path, links=ANIMALS):
    path.write_text("".join(f"{child},{parent}\n" for child, parent in links), encoding="utf-8")
    return path


def config(**settings):
    return EmbedConfig(**{"epochs": 2, "steps_per_epoch": 10, **settings})


def ball_distance(x, y):
    """On the last axis."""
    squares = [each.square().sum(-1) for each in (x - y, x, y)]
    return torch.acosh(1 + 2 * squares[0] / (1 - squares[1]) / (1 - squares[2]))


def plain_reconstruction(hierarchy, distances):
    precisions, ranks = [], []
    for node, row in enumerate(distances.tolist()):
        ancestors = ancestors_of(hierarchy, node)
        others = [row[other] for other in range(len(row)) if other != node and other not in ancestors]
        ahead = sorted(sum(other <= row[ancestor] for other in others) for ancestor in ancestors)
        ranks += [1 + count for count in ahead]
        if ahead:
            precisions.append(sum(k / (k + count) for k, count in enumerate(ahead, 1)) / len(ahead))
    return sum(precisions) / len(precisions), sum(ranks) / len(ranks)
