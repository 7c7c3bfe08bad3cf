"""CIFAR-100's official superclasses, and the three levels that the mistake-severity papers put above them."""

from itertools import pairwise

ROOT = "all"
# By their paths from the root. The papers leave the upper nodes unnamed, so those names are ours.
_SUPERCLASSES = {
    "living/animals/land_mammals": {
        "large_carnivores": "bear leopard lion tiger wolf",
        "large_omnivores_and_herbivores": "camel cattle chimpanzee elephant kangaroo",
        "medium_mammals": "fox porcupine possum raccoon skunk",
        "people": "baby boy girl man woman",
        "small_mammals": "hamster mouse rabbit shrew squirrel",
    },
    "living/animals/invertebrates_and_reptiles": {
        "insects": "bee beetle butterfly caterpillar cockroach",
        "non-insect_invertebrates": "crab lobster snail spider worm",
        "reptiles": "crocodile dinosaur lizard snake turtle",
    },
    "living/animals/aquatic_animals": {
        "aquatic_mammals": "beaver dolphin otter seal whale",
        "fish": "aquarium_fish flatfish ray shark trout",
    },
    "living/flora/plants": {
        "flowers": "orchid poppy rose sunflower tulip",
        "fruit_and_vegetables": "apple mushroom orange pear sweet_pepper",
        "trees": "maple_tree oak_tree palm_tree pine_tree willow_tree",
    },
    "non-living/artefacts/household": {
        "food_containers": "bottle bowl can cup plate",
        "household_electrical_devices": "clock keyboard lamp telephone television",
        "household_furniture": "bed chair couch table wardrobe",
    },
    "non-living/artefacts/structures": {
        "large_man-made_outdoor_things": "bridge castle house road skyscraper",
    },
    "non-living/artefacts/vehicles": {
        "vehicles_1": "bicycle bus motorcycle pickup_truck train",
        "vehicles_2": "lawn_mower rocket streetcar tank tractor",
    },
    "non-living/nature/scenery": {
        "large_natural_outdoor_scenes": "cloud forest mountain plain sea",
    },
}


def links(superclasses_only: bool) -> list[tuple[str, str]]:
    """Return the (child, parent) links of the five levels, or of the superclasses alone."""
    lineages = (
        [ROOT, *([] if superclasses_only else path.split("/")), superclass, name]
        for path, group in _SUPERCLASSES.items()
        for superclass, names in group.items()
        for name in names.split()
    )
    return [link for lineage in lineages for link in pairwise(reversed(lineage))]
