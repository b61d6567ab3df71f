"""Make a set for tags or boxes: up to four small objects pasted on each scene, with a long tail of classes."""

import argparse
import json
import random
from pathlib import Path

from PIL import Image


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("objects", type=Path, help="with a folder for each class")
    options.add_argument("scenes", type=Path, help="the same")
    options.add_argument("output", type=Path)
    options.add_argument("--classes", type=int, default=24)
    options.add_argument("--images", type=int, default=700)
    options.add_argument("--cell", type=int, default=112, help="a third of a scene's side")
    options.add_argument("--sides", nargs=2, type=int, default=[60, 112], help="the least and the most of an object")
    options.add_argument("--tail", type=float, default=1, help="a class's share falls with its rank to this power")
    arguments, rng, index = options.parse_args(), random.Random(0), {}
    folders = rng.sample(sorted(each for each in arguments.objects.iterdir() if each.is_dir()), arguments.classes)
    objects, scenes = [sorted(each.iterdir()) for each in folders], sorted(arguments.scenes.glob("*/*"))
    shares = [1 / (rank + 2) ** arguments.tail for rank in range(len(objects))]
    (arguments.output / "images").mkdir(parents=True)
    for number in range(arguments.images):
        scene, boxes = Image.open(rng.choice(scenes)).convert("RGB").resize((3 * arguments.cell,) * 2), []
        for cell in rng.sample(range(9), rng.choice([0, 1, 1, 2, 2, 3, 4])):
            file = rng.choice(*rng.choices(objects, shares))
            side = rng.randint(*arguments.sides)
            x, y = (place * arguments.cell + rng.randint(0, arguments.cell - side) for place in divmod(cell, 3))
            scene.paste(Image.open(file).convert("RGB").resize((side, side)), (x, y))
            boxes.append([file.parent.name, x, y, x + side, y + side])
        scene.save(arguments.output / "images" / f"{number}.jpg", quality=90)
        index[f"{number}.jpg"] = {"width": scene.width, "height": scene.height, "boxes": boxes}
    (arguments.output / "boxes.json").write_text(json.dumps(index))


if __name__ == "__main__":
    main()
