"""Classifies a folder in ImageNet's layout with a ResNet, on kernelpack and on PyTorch, and compares the two.

The folder has one folder of images for each class, named as in ImageNet, such as n01440764. Any of the classes may
be missing. It needs timm, which fetches the weights unless --weights names a file.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import timm
import torch
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config
from torch import Tensor
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder

import kernelpack
import kernelpack.torch

MODELS = [f"resnet{depth}" for depth in (18, 34, 50, 101, 152)]


@dataclass
class Contestant:
    name: str
    model: Callable[[Tensor], Tensor]
    # Where its time is spent, and so what the time says.
    source: str
    seconds: float = 0
    logits: list[Tensor] = field(default_factory=list)

    def classify(self, images: Tensor) -> None:
        # The first call of each shape compiles, prepares weights or loads kernels.
        if not self.logits or len(images) != len(self.logits[-1]):
            self.model(images).cpu()
        start = time.perf_counter()
        self.logits.append(self.model(images).cpu())
        self.seconds += time.perf_counter() - start

    def summary(self, labels: Tensor) -> str:
        hits = torch.cat(self.logits).float().topk(5).indices == labels[:, None]
        top_1, top_5 = hits[:, 0].float().mean(), hits.any(dim=1).float().mean()
        return f"{self.name:12}{top_1:7.1%}{top_5:8.1%}{len(labels) / self.seconds:11.1f}  {self.source}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", choices=MODELS, default="resnet50")
    parser.add_argument("--weights", type=Path, help="a checkpoint of timm's or torchvision's")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--size", type=int, default=224, help="the images' height and width")
    parser.add_argument("--limit", type=int, help="classify only so many images, from all over the folder")
    parser.add_argument(
        "--dtype", choices=["float16", "bfloat16", "float32"], help="default: float16 if PyTorch has CUDA"
    )
    parser.add_argument("--workers", type=int, default=4, help="the processes that decode images")
    return parser.parse_args()


def load_images(arguments: argparse.Namespace, model: torch.nn.Module) -> DataLoader[tuple[Tensor, int]]:
    preprocessing = resolve_model_data_config(model) | {"input_size": (3, arguments.size, arguments.size)}
    try:
        images = ImageFolder(arguments.folder, create_transform(**preprocessing))
    except OSError as error:
        raise SystemExit(f"error: {error}") from None
    classes = {name: label for label, name in enumerate(ImageNetInfo().label_names())}
    if unknown := [name for name in images.classes if name not in classes]:
        raise SystemExit(
            f"error: {arguments.folder / unknown[0]} is not named for a class of ImageNet, as n01440764 is"
        )
    images.target_transform = [classes[name] for name in images.classes].__getitem__
    count = min(arguments.limit or len(images), len(images))
    chosen = Subset(images, [index * len(images) // count for index in range(count)])
    return DataLoader(chosen, arguments.batch, num_workers=arguments.workers)


def main() -> None:
    arguments = parse_arguments()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = getattr(torch, arguments.dtype or ("float16" if device == "cuda" else "float32"))
    model = timm.create_model(arguments.model, pretrained=not arguments.weights, checkpoint_path=arguments.weights)
    batches = load_images(arguments, model)
    model = model.eval().to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    torch.backends.cudnn.benchmark = True

    gpu = kernelpack.device_name()
    on_gpu = "emulated: it says nothing about a GPU" if "emulated" in gpu else f"measured on {gpu}"
    compiled = torch.compile(model, backend="kernelpack", options={"frozen_weights": True})
    ours = Contestant("kernelpack", compiled, on_gpu if device == "cuda" else f"{on_gpu}; with copies to it and back")
    theirs = Contestant("PyTorch", model, on_gpu if device == "cuda" else "measured on the CPU")

    labels = []
    with torch.inference_mode(), kernelpack.torch.explain() as report:
        for images, batch_labels in batches:
            images = images.to(device, dtype, memory_format=torch.channels_last)
            ours.classify(images)
            theirs.classify(images)
            labels.append(batch_labels)

    our_logits, their_logits = torch.cat(ours.logits).float(), torch.cat(theirs.logits).float()
    print(f"{arguments.model} in {str(dtype).removeprefix('torch.')}, on {len(our_logits)} images")
    print(f"{'':12}{'top-1':>7}{'top-5':>8}{'images/s':>11}")
    print(ours.summary(torch.cat(labels)), theirs.summary(torch.cat(labels)), sep="\n")
    print(f"Largest difference of a logit: {(our_logits - their_logits).abs().max():.1e}")
    print(f"Left to PyTorch: {', '.join(sorted(set(report.left))) or 'nothing'}")


if __name__ == "__main__":
    main()
