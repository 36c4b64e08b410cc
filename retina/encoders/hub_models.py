"""Any Hugging Face text or image model as a frozen backbone, in DINOv2's place.

Nothing is unpickled, and none of a repository's own code is run.
"""

import inspect
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torchvision
from PIL import Image
from torch import Tensor, nn

from retina import upgrade
from retina.images import Levels, open_image
from retina.paper import data

Source = dict[str, Any]  # the arguments by which `from_pretrained` finds a model
Batches = Iterator[tuple[list[int], Tensor]]  # places among the inputs, and their features

_TEXT_BATCH = {"cpu": 16, "cuda": 128}
_USUAL_IMAGE_SIZE = 512  # pixels, for a processor that states none
_REPEATABLE = 1e-3  # the most by which two passes may differ, as a share of the largest feature


def _pretrained(name: str, source: Source, kind: Any = None) -> tuple[Any, list[str]]:
    """A model, and the weights that it lacks and can do without."""
    from transformers import AutoModel

    model, report = (kind or AutoModel).from_pretrained(
        name, use_safetensors=True, output_loading_info=True, **source
    )
    missing = sorted(report["missing_keys"])
    for key in missing:
        if not any(unused in key for unused in ("pooler", "decoder", "mask_token")):
            raise ValueError(f"its files lack weights such as {key}")
    return model.float().eval(), missing


def _part(model: Any, part: str, argument: str) -> Any:
    """The `part` of a model that takes this `argument`, such as one of CLIP's two towers."""
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    model = getattr(model, part, model)
    if argument not in inspect.signature(model.forward).parameters:
        raise ValueError(f"it is no {part.replace('_', ' ')}")
    return model


class TextEncoder(nn.Module):
    """A sentence-transformers model as its makers define it, or any other as that library does."""

    def __init__(self, name: str, source: Source, subfolder: str, prompt: str | None) -> None:
        from sentence_transformers import SentenceTransformer

        super().__init__()
        only_safetensors = {"use_safetensors": True}
        self.model = SentenceTransformer(
            name, device="cpu", model_kwargs=only_safetensors, **source
        )
        self.model.float().eval()
        self.prompt = prompt
        self.tokenizer = None  # a static embedding neither pads nor cuts
        self.most_tokens = math.inf
        if (inner := self.model.transformers_model) is not None:
            _part(inner, "text_model", "input_ids")
            # Or missing weights would be random, in silence.
            _pretrained(name, source | {"subfolder": subfolder}, type(inner))
            self.tokenizer = self.model.tokenizer
            self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
            self.most_tokens = self.model.max_seq_length or math.inf

    def lengths(self, texts: Sequence[str]) -> list[int]:
        if self.tokenizer is None:
            return [len(text) for text in texts]
        prompted = [(self.prompt or "") + text for text in texts]
        return [len(ids) for ids in self.tokenizer(prompted, verbose=False)["input_ids"]]

    def batches(self, texts: Sequence[str], lengths: list[int]) -> Batches:
        """By their `lengths` in tokens. `encode` would go by characters, and so pad more."""
        size = _TEXT_BATCH[self.model.device.type]
        longest_first = torch.tensor(lengths).argsort(descending=True, stable=True)
        for places in longest_first.split(size):
            some = [texts[place] for place in places]
            features = self.model.encode(
                some,
                prompt=self.prompt,
                batch_size=size,
                convert_to_tensor=True,
                show_progress_bar=False,
            )
            yield places.tolist(), features.clone()  # out of inference mode


def first_text_encoder(name: str, source: Source) -> nn.Module:
    from transformers import AutoTokenizer

    model = _part(_pretrained(name, source)[0], "text_model", "input_ids")
    return upgrade.FirstTextEncoder(model, AutoTokenizer.from_pretrained(name, **source))


class ImageEncoder(nn.Module):
    """Images of any size, from Pillow or as uint8 3 x H x W -> features N x width."""

    def __init__(self, name: str, source: Source, rules: upgrade.InputRules) -> None:
        from transformers import AutoImageProcessor

        super().__init__()
        model, missing = _pretrained(name, source)
        self.model = _part(model, "vision_model", "pixel_values")
        self.processor = AutoImageProcessor.from_pretrained(name, **source)
        self.has_pooler = not any("pooler" in key for key in missing)  # or it would be random
        self.rules = rules
        self.least_size = None
        if rules.reduces_photos:
            sides = dict(getattr(self.processor, "size", None) or {})
            sides.pop("longest_edge", None)
            self.least_size = 2 * max(filter(None, sides.values()), default=_USUAL_IMAGE_SIZE)
        if rules.shows_every_patch:
            self.model.config.mask_ratio = 0.0  # ViT-MAE hides patches even in eval mode
            self._check_repeatable()

    @torch.no_grad()
    def _check_repeatable(self) -> None:
        image = Image.radial_gradient("L").convert("RGB")
        first, second = self([image]), self([image])
        if (first - second).abs().max() > _REPEATABLE * first.abs().max():
            raise ValueError("its features differ at random from one pass to the next")

    def open(self, path: Path, levels: Levels) -> Image.Image:
        """No larger than the processor needs: a batch of whole photos would take gigabytes."""
        image = open_image(path, self.least_size or data.MAX_IMAGE_SIZE, levels)
        if self.least_size is None:
            return image
        return image.reduce(max(1, min(image.size) // self.least_size))

    def forward(self, images: Sequence[Any]) -> Tensor:
        to_pillow = torchvision.transforms.functional.to_pil_image
        images = [to_pillow(image) if torch.is_tensor(image) else image for image in images]
        pixels = self.processor(images, return_tensors="pt")["pixel_values"]
        given = {"pixel_values": pixels}
        if self.model.config.model_type == "vit_mae" and self.rules.shows_every_patch:
            patches = torch.arange(self.model.embeddings.patch_embeddings.num_patches)
            given["noise"] = patches.repeat(len(pixels), 1)  # or it would shuffle them
        device = next(self.parameters()).device
        output = self.model(**{name: value.to(device) for name, value in given.items()})
        if self.has_pooler and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state  # (N, patches, width), or (N, width, H, W)
        return hidden.mean(1) if hidden.ndim == 3 else hidden.mean((2, 3))
