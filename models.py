"""The networks of Algorithm 1, line 6, and how they run on a device. Works when copied alone."""

import functools
import io
import pickle
import random
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
IMAGENET_SIZE = 224  # pixels a side
IMAGENET_MEAN = [0.485, 0.456, 0.406]  # of red, green and blue, from 0 to 1
IMAGENET_DEVIATION = [0.229, 0.224, 0.225]


class Network(nn.Module):
    """A backbone with a linear head: inputs -> (features N x width, logits N x C).

    `backbone` is a name in BACKBONES. Most take N x 3 x H x W images; mlp takes vectors of
    `input_size` numbers.
    """

    # Options for speed. They reach the backbone alone: heads and losses stay in float32.
    autocast = False
    autocast_type = torch.bfloat16
    compiled = False
    fixed_sizes: tuple[int, ...] = ()  # of training batches, which are each compiled for

    def __init__(self, backbone: str, classes: int, input_size: int = 0) -> None:
        super().__init__()
        if backbone not in BACKBONES:
            raise ValueError(f"backbone must be one of {', '.join(BACKBONES)}, not {backbone!r}")
        kind = BACKBONES[backbone]
        self.backbone = kind.build() if kind.takes_images else kind.build(input_size)
        self.width = kind.width
        self.classes = classes
        self.dropout = nn.Dropout(kind.dropout)
        self.head = nn.Linear(kind.width, classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # Inside a caller's own autocast, torch would keep each weight's first cast for ever.
        with torch.autocast(x.device.type, self.autocast_type, self.autocast, cache_enabled=False):
            features = run_compiled(self, x) if self.compiled else self.backbone(x)
        features = features.float()  # (N, width)
        logits = self.head(self.dropout(features))  # (N, C)
        return features, logits


def choose_precision(name: str, device: torch.device) -> str:
    """A name in PRECISIONS. "auto" is the fastest that the device has in hardware."""
    if name != "auto":
        return name
    if device.type != "cuda":
        return "float32"
    with torch.cuda.device(device):  # torch answers for the current card
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if has_bfloat16 else "float16"  # a T4 or a V100 lacks it


def place(net: Network, device: torch.device, precision: str = "auto") -> Network:
    """Move a network to its device, channels last, in eval mode, and set its precision."""
    precision = choose_precision(precision, device)
    net.autocast = precision != "float32"
    if net.autocast:
        net.autocast_type = PRECISIONS[precision]
    net.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return net.eval()


# ---- PreAct-ResNet-18 for 32-pixel images: 11.2 M parameters

# Each stage has two blocks: (channels before, channels after, the first block's stride).
STAGES = [(64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)]


def conv3x3(before: int, after: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(before, after, kernel_size=3, stride=stride, padding=1, bias=False)


class PreActBlock(nn.Module):
    """A residual block that normalises and activates before it convolves (He et al. 2016).

    In He's form the identity shortcut carries the raw input. With `activate_identity` it carries
    the activated input, as in DivideMix's and ANNE's code.
    """

    def __init__(
        self, before: int, after: int, stride: int, activate_identity: bool = False
    ) -> None:
        super().__init__()
        self.activate_identity = activate_identity
        self.norm1 = nn.BatchNorm2d(before)
        self.conv1 = conv3x3(before, after, stride)
        self.norm2 = nn.BatchNorm2d(after)
        self.conv2 = conv3x3(after, after)
        self.shortcut = None
        if stride > 1:
            self.shortcut = nn.Conv2d(before, after, kernel_size=1, stride=stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        active = F.relu(self.norm1(x), inplace=True)
        hidden = F.relu(self.norm2(self.conv1(active)), inplace=True)
        residual = self.conv2(hidden)
        if self.shortcut is not None:
            return residual + self.shortcut(active)
        return residual + (active if self.activate_identity else x)


def preact_blocks(activate_identity: bool) -> list[nn.Module]:
    blocks: list[nn.Module] = []
    for before, after, stride in STAGES:
        blocks.append(PreActBlock(before, after, stride, activate_identity))
        blocks.append(PreActBlock(after, after, 1, activate_identity))
    return blocks


def preact18_signed() -> nn.Module:
    """The form in DivideMix's and ANNE's code, and the CIFAR preset.

    No ReLU follows the last block, so the features are signed. That matters to ANNE, which selects
    by their cosines.
    """
    return nn.Sequential(
        conv3x3(3, 64),
        nn.BatchNorm2d(64),
        nn.ReLU(inplace=True),
        *preact_blocks(activate_identity=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def preact18() -> nn.Module:
    """He's own form. It ends in a ReLU, so no feature is negative."""
    return nn.Sequential(
        conv3x3(3, 64),
        *preact_blocks(activate_identity=False),
        nn.BatchNorm2d(512),
        nn.ReLU(inplace=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


# ---- The other backbones


def resnet18() -> nn.Module:
    """torchvision's ResNet-18, untrained and without its head."""
    model = torchvision.models.resnet18()
    model.fc = nn.Identity()
    return model


def cnn() -> nn.Module:
    """Ours: four convolutions, small enough to train on a CPU."""
    layers: list[nn.Module] = []
    for before, after in [(3, 16), (16, 32), (32, 64), (64, 128)]:
        layers.append(conv3x3(before, after, stride=2))
        layers.append(nn.BatchNorm2d(after))
        layers.append(nn.ReLU(inplace=True))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def mlp(input_size: int) -> nn.Module:
    """Ours: one hidden layer, for feature vectors."""
    return nn.Sequential(nn.Linear(input_size, 256), nn.BatchNorm1d(256), nn.ReLU(inplace=True))


class Backbone(NamedTuple):
    build: Callable[..., nn.Module]  # one for vectors is given their length
    width: int  # of the features that it returns
    takes_images: bool = True
    dropout: float = 0.0  # before the head
    image_size: int | None = None  # if it is made for one
    # Pretrained weights need their own channels' means and deviations, and not the data set's.
    normalisation: tuple[list[float], list[float]] | None = None


BACKBONES = {
    "preact18-signed": Backbone(preact18_signed, width=512),
    "preact18": Backbone(preact18, width=512),
    "resnet18": Backbone(resnet18, width=512, image_size=IMAGENET_SIZE),
    "cnn": Backbone(cnn, width=128),
    "mlp": Backbone(mlp, width=256, takes_images=False, dropout=0.25),
}


# ---- Frozen features, computed once and then given to the mlp

DINOV2 = "facebook/dinov2-small"
DINOV2_BATCH = 8  # images, which suits a CPU


class DinoV2(nn.Module):
    """DINOv2 (Oquab et al. 2024): uint8 images N x 3 x H x W -> features N x 384."""

    def __init__(self) -> None:
        super().__init__()
        from transformers import AutoModel  # which nothing else here needs

        load = functools.partial(AutoModel.from_pretrained, DINOV2, use_safetensors=True)
        try:  # or a machine without a network would wait through the hub's retries
            self.model = load(local_files_only=True)
        except OSError:
            self.model = load()
        self.normalise = torchvision.transforms.Normalize(IMAGENET_MEAN, IMAGENET_DEVIATION)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=self.normalise(images / 255)).pooler_output


def dinov2(device: torch.device) -> Callable[[Tensor], Tensor]:
    """A frozen `DinoV2` that runs on `device`. Its features come back on the CPU."""
    model = DinoV2().to(device).eval()

    @torch.no_grad()
    def embed(images: Tensor) -> Tensor:
        return model(images.to(device)).cpu()

    return embed


# ---- Ours, and only for speed: compiling, and replaying a step as a CUDA graph

Step = Callable[..., dict[str, Tensor]]  # a batch's tensors -> detached results
PLAIN_STEPS = 2  # before a capture, in which torch tunes and compiles its kernels
MOST_GRAPHS = 4  # each keeps the memory of a whole step
LIBRARIES = {"torch", "torchvision", "numpy", *sys.stdlib_module_names}  # whose code stays as it is


def run_compiled(net: Network, x: Tensor) -> Tensor:
    """net.backbone(x) through torch.compile. Like networks share the compiled code."""
    for_one_size, for_any_size = compiled_calls()
    if net.training and len(x) in net.fixed_sizes:
        return for_one_size(net.backbone, x)
    torch._dynamo.maybe_mark_dynamic(x, 0)
    return for_any_size(net.backbone, x)


@functools.cache
def compiled_calls() -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """Past torch's limit on recompiling they run uncompiled, where `fullgraph` would raise."""
    for_one_size = torch.compile(lambda backbone, x: backbone(x), dynamic=False)
    for_any_size = torch.compile(lambda backbone, x: backbone(x))
    return for_one_size, for_any_size


class Graphs:
    """Runs `step(*batch)`. A step that recurs is replayed, so that no kernel waits for Python.

    A replay runs no Python. So a graph serves only while the step's `host_state` is the same, and
    a step that changes that state, or draws on the host, is never replayed.
    """

    def __init__(self) -> None:
        self.kept: dict[Hashable, Graph] = {}  # the last used comes last
        self.has_failed = False

    def run(self, step: Step, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        is_data = all(torch.is_tensor(x) and x.is_cuda and not x.requires_grad for x in batch)
        if self.has_failed or not is_data or not (state := host_state(step)):
            return step(*batch)
        key = (state, *[(x.shape, x.dtype) for x in batch])
        graph = self.kept.pop(key, None) or Graph(batch)
        for buffer, x in zip(graph.batch, batch, strict=True):
            buffer.copy_(x)
        graph.steps += 1
        if graph.results:
            self.keep(key, graph)
            return graph.replay()

        draws = host_draws()
        if graph.steps <= PLAIN_STEPS:
            results = step(*graph.batch)
        elif self.capture(graph, step):
            results = graph.replay()  # as a capture runs nothing
        else:
            del graph  # which frees its memory
            return step(*batch)
        if host_state(step) == state and host_draws() == draws:
            self.keep(key, graph)
        return results

    def keep(self, key: Hashable, graph: "Graph") -> None:
        self.kept[key] = graph
        if len(self.kept) > MOST_GRAPHS:
            del self.kept[next(iter(self.kept))]

    def capture(self, graph: "Graph", step: Step) -> bool:
        """Whether it worked. If not, this is the end of graphs."""
        try:
            with torch.cuda.device(graph.batch[0].device):
                while self.kept and not has_room_for_a_graph():
                    del self.kept[next(iter(self.kept))]
                if not has_room_for_a_graph():
                    raise RuntimeError("the card has too little free memory")
                graph.capture(step)
        except RuntimeError as error:
            warn_of_plain_steps(str(error).partition("\n")[0])
            self.has_failed = True
            self.kept.clear()
        return not self.has_failed


class Graph:
    """A step's kernels. They always read this `batch`, and write the same `results`."""

    def __init__(self, batch: Sequence[Tensor]) -> None:
        self.batch = [x.clone() for x in batch]
        self.steps = 0
        self.results: dict[str, Tensor] = {}

    def capture(self, step: Step) -> None:
        self.kernels = torch.cuda.CUDAGraph()
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        with (
            torch.cuda.stream(torch.cuda.current_stream()),  # which a failed capture would not undo
            torch.cuda.graph(self.kernels, stream=torch.cuda.Stream()),
        ):
            # torch then stops a read from the card before it can spoil the capture for good.
            torch.cuda.set_sync_debug_mode("error")
            try:
                self.results = step(*self.batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")

    def replay(self) -> dict[str, Tensor]:
        self.kernels.replay()
        return {name: value.clone() for name, value in self.results.items()}


def has_room_for_a_graph() -> bool:
    """It keeps as much memory as a step works in, and as much again must be left for the rest."""
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info()
    return free >= 2 * (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())


@functools.cache  # so that it is said once
def warn_of_plain_steps(cause: str) -> None:
    warnings.warn(f"going on without CUDA graphs: {cause}", stacklevel=2)


def host_state(thing: Any) -> bytes | None:
    """All that a graph would freeze of what `thing` can reach. None, if some of that is hidden."""
    description = io.BytesIO()
    try:
        Describer(description).dump(thing)
    except Exception as error:  # of any kind, from an object such as an open file or a generator
        warn_of_plain_steps(f"a step uses an object whose changes cannot be seen ({error})")
        return None
    return description.getvalue()


def host_draws() -> bytes | None:
    return host_state([torch.get_rng_state(), np.random.get_state(), random.getstate()])


class Describer(pickle.Pickler):
    """pickle walks through any object. Here it also looks into code, and nothing is ever loaded."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Tensor):  # a graph reads whatever is at that address on the card
            content = thing.data_ptr() if thing.is_cuda else thing.numpy(force=True)
            parts = [content, thing.requires_grad, thing._backward_hooks, *thing.shape]
        elif isinstance(thing, nn.Module | torch.optim.Optimizer):  # empty tables of hooks are slow
            parts = [one for one in vars(thing).values() if type(one) is not OrderedDict or one]
            parts.append(type(thing))
        elif isinstance(thing, FunctionType):
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            names = names_in(thing.__code__) if is_editable(thing.__globals__) else []
            used = [thing.__globals__.get(name) for name in names]
            modules = [vars(one) for one in used if isinstance(one, ModuleType)]
            used += [one.get(name) for one in filter(is_editable, modules) for name in names]
            parts = [id(thing.__code__), thing.__defaults__, thing.__kwdefaults__, cells, used]
        elif isinstance(thing, type) and thing.__module__.partition(".")[0] not in LIBRARIES:
            members = vars(thing).items()
            parts = [one for name, one in members if not name.startswith(("__", "_abc_"))]
            parts += [vars(thing).get("__call__"), *thing.__bases__]
        elif isinstance(thing, property | staticmethod | classmethod):
            parts = [thing.fget if isinstance(thing, property) else thing.__func__]
        elif isinstance(thing, ModuleType):
            parts = [thing.__name__]
        else:
            return NotImplemented
        return object, (), parts  # to pickle: "a bare object, whose state is these parts"


def is_editable(namespace: dict[str, Any]) -> bool:
    return namespace.get("__name__", "").partition(".")[0] not in LIBRARIES


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that it names, also in its lambdas and comprehensions."""
    inner = [names_in(one) for one in code.co_consts if isinstance(one, CodeType)]
    return sum(inner, list(code.co_names))
