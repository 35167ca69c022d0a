"""Any vision transformer, through transformers.

A model's own `forward` always runs, so its positions, norms and pooling need not be known here. It must only
have a list of blocks, whose input is some leading tokens and then the patches. `try_out` checks that.

transformers takes seconds to import and DINOv2 does not need it, so it is imported on use.
"""

import copy
import inspect
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from streetshift.errors import UserError
from streetshift.runtime.device import seeded
from streetshift.vision import onednn
from streetshift.vision.backbones.base import Backbone, Config, Tail, cut, pool
from streetshift.vision.backbones.files import ModelFiles

# Keys of config.json that decide nothing about the features, or that would have transformers fetch code.
_INESSENTIAL = (
    *("architectures", "transformers_version", "dtype", "torch_dtype", "return_dict"),
    *("id2label", "label2id", "num_labels", "problem_type"),
    *("auto_map", "attn_implementation", "experts_implementation"),
)
# Between blocks, a few channels can be far larger than any output, and the cache holds nothing over 65,504.
_STATE_SCALE = 64


class Transformer(Backbone):
    def __init__(self, model: Any, leading: int, trainable_blocks: int) -> None:
        """`leading` counts the class, distillation and register tokens, which come before the patches."""
        super().__init__()
        self.model, self.leading = model.eval(), leading
        self.frozen, self.trainable = cut(_blocks(model), trainable_blocks)
        # The hooks of one call would also see another thread's.
        self._one_call = threading.Lock()

    @classmethod
    def load(cls, files: ModelFiles, trainable_blocks: int) -> Self:
        leading = try_out(files)
        return cls(pretrained(files, vision_config(files)), leading, trainable_blocks)

    def for_inference(self, device: torch.device, dtype: torch.dtype) -> Self:
        for part in list(_blocks(self.model).modules()):
            for name, layer in list(part.named_children()):
                if isinstance(layer, nn.Linear):
                    bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
                    setattr(part, name, onednn.Linear(layer.weight, bias).frozen(device, dtype))
        return super().for_inference(device, dtype)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        blocks, seen = _blocks(self.model), dict[str, Tensor]()
        # A block's last linear layer ends its feed-forward part.
        *_, contract = (x for x in blocks[-1].modules() if isinstance(x, nn.Linear | onednn.FrozenLinear))
        with (
            self._one_call,
            _at_input((self.trainable or blocks)[0], lambda state: seen.update(state=state)),
            _at_input(contract, lambda units: seen.update(units=units)),
        ):
            tokens = _tokens(_run(self.model, pixels), self.leading)
        columns = pixels.shape[3] // self.model.config.patch_size
        return {
            "tokens": _in_rows(seen["state"], columns) / _STATE_SCALE if self.trainable else tokens,
            "summary": pool(tokens),
            "units": seen["units"][:, self.leading :].mean(dim=1, dtype=torch.float32),
        }

    def tail(self) -> Tail:
        if not self.trainable:
            return _Pooling(self.model.config.hidden_size)
        # The memo stands for the frozen blocks, which are dropped and so need no copy.
        model = copy.deepcopy(self.model, {id(block): block for block in self.frozen})
        blocks = _blocks(model)
        del blocks[: len(self.frozen)]
        model.config.num_hidden_layers = len(blocks)
        # What comes before the blocks still runs, but is neither trained nor saved.
        for part in takewhile(lambda module: module is not blocks, model.modules()):
            for name, values in list(part.named_parameters(recurse=False)):
                delattr(part, name)
                part.register_buffer(name, values.detach(), persistent=False)
        return _LastBlocks(model, self.leading)


class _Pooling(Tail):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = 2 * width

    def forward(self, tokens: Tensor) -> Tensor:
        return pool(tokens).flatten(1)


class _LastBlocks(Tail):
    """The model is shown blank photos of the right shape, and its first block gets the cached state."""

    def __init__(self, model: Any, leading: int) -> None:
        super().__init__()
        self.model, self.leading = model, leading
        self.width = 2 * model.config.hidden_size

    @property
    def blocks(self) -> nn.ModuleList:
        return _blocks(self.model)

    def forward(self, tokens: Tensor) -> Tensor:
        photos, rows, columns, _ = tokens.shape
        rows -= math.ceil(self.leading / columns)
        state = tokens.flatten(1, 2)[:, -(self.leading + rows * columns) :] * _STATE_SCALE
        patch = self.model.config.patch_size
        with _at_input(self.blocks[0], lambda _: state):
            # In training mode DINOv3 would jitter its positions, which the frozen blocks never saw.
            outputs = _run(self.model.eval(), state.new_zeros(photos, 3, rows * patch, columns * patch))
        return pool(_tokens(outputs, self.leading)).flatten(1)


def _in_rows(state: Tensor, columns: int) -> Tensor:
    """Photos x rows x columns x width, padded at the front, so that the shape tells the tail the photo's."""
    photos, count, width = state.shape
    return functional.pad(state, (0, 0, -count % columns, 0)).view(photos, -1, columns, width)


def _blocks(model: Any) -> nn.ModuleList:
    depth = model.config.num_hidden_layers
    return next(part for part in model.modules() if isinstance(part, nn.ModuleList) and len(part) == depth)


@contextmanager
def _at_input(module: nn.Module, visit: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
    """`visit` sees the module's first argument, and may return another."""

    def hook(_: nn.Module, given: tuple[Any, ...]) -> tuple[Any, ...] | None:
        return None if (other := visit(given[0])) is None else (other, *given[1:])

    with module.register_forward_pre_hook(hook):
        yield


def _run(model: Any, pixels: Tensor) -> Any:
    takes, patch = inspect.signature(model.forward).parameters, model.config.patch_size
    photos, grid = len(pixels), (pixels.shape[2] // patch, pixels.shape[3] // patch)
    options: dict[str, Any] = {}
    if "interpolate_pos_encoding" in takes:
        options["interpolate_pos_encoding"] = True
    if "noise" in takes:
        # A masked autoencoder puts its patches in the order of this.
        options["noise"] = torch.arange(math.prod(grid), device=pixels.device).expand(photos, -1)
    if "spatial_shapes" in takes:
        # NaFlex is given patches, and their grid. A batch has one shape, so nothing is padding.
        patches = pixels.unfold(2, patch, patch).unfold(3, patch, patch)
        pixels = patches.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)
        shapes = torch.tensor([grid] * photos, device=pixels.device)
        options |= {"spatial_shapes": shapes, "pixel_attention_mask": None}
    return model(pixels, **options)


def _tokens(outputs: Any, leading: int) -> Tensor:
    """The photo's own token is the model's pooled output, or else its class token, or else its mean patch."""
    states = outputs.last_hidden_state.float()
    if (own := getattr(outputs, "pooler_output", None)) is None:
        own = states[:, 0] if leading else states.mean(dim=1)
    return torch.cat([own.float()[:, None], states[:, leading:]], dim=1)


def try_out(files: ModelFiles, frame: tuple[int, int] | None = None) -> int:
    """How many tokens come before the patches, from one block with random weights. Misfits are refused."""
    config = vision_config(files)
    config.num_hidden_layers = 1
    try:
        with _quietly() as transformers, torch.no_grad(), torch.autocast("cpu", enabled=False):
            kind = transformers.MODEL_MAPPING[type(config)]
            model, states = kind(config, **_without_pooler(kind)).eval(), list[Tensor]()
            own, patch = getattr(config, "image_size", 224), config.patch_size
            width, height = frame or ((own, own) if isinstance(own, int) else own[::-1])
            rows, columns = height // patch, width // patch
            # A blank photo, and one with its top right patch marked.
            pixels = torch.zeros(2, 3, height, width)
            pixels[1, :, :patch, (columns - 1) * patch : columns * patch] = 1
            with _at_input(_blocks(model)[0], states.append):
                _run(model, pixels)
            blank, marked = states[0]
            leading: int = len(blank) - rows * columns
            if leading < 0 or (marked - blank).norm(dim=1).argmax() != leading + columns - 1:
                raise ValueError("its tokens do not end with its patches, row by row")
            Transformer(model, leading, 0).for_inference(pixels.device, pixels.dtype)(pixels[:1])
    # Other people's models, given what they were not made for, raise errors of any kind.
    except Exception as error:
        size = " on photos of {} x {} pixels".format(*frame) if frame else ""
        raise _refusal(files, f"which does not run as a plain vision transformer{size} ({error})") from error
    return leading


def essentials(config: Config) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _INESSENTIAL and key[:1] != "_"}


def library_config(files: ModelFiles) -> Any:
    """config.json as transformers understands it, with the defaults that it leaves out."""
    from huggingface_hub.errors import StrictDataclassError

    settings = essentials(files.config)
    with _quietly() as transformers, files.reading():
        if settings.get("model_type") not in transformers.CONFIG_MAPPING:
            own_code = "which needs code from its own repository, and that is never run"
            raise _refusal(files, own_code if "auto_map" in files.config else "which transformers lacks")
        if "vision_config" in settings:
            settings["vision_config"] = essentials(settings["vision_config"])
        try:
            return transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)
        except StrictDataclassError as error:
            raise ValueError(str(error)) from error


def vision_config(files: ModelFiles) -> Any:
    """The configuration of a vision transformer, or of the vision tower beside a text tower."""
    whole = library_config(files)
    tower = whole.vision_config if "vision_config" in files.config else whole
    sizes = (getattr(tower, name, None) for name in ("hidden_size", "num_hidden_layers", "patch_size"))
    if not all(isinstance(size, int) for size in sizes):
        raise _refusal(files, "which is not a vision transformer, a ResNet or a Swin")
    with _quietly() as transformers:
        kind = transformers.MODEL_MAPPING.get(type(whole), None)
    if tower is not whole and not hasattr(kind, "get_text_features"):
        raise _refusal(files, "whose vision tower cannot be loaded alone")
    if hasattr(tower, "mask_ratio"):
        tower.mask_ratio = 0.0
    return tower


def pretrained(files: ModelFiles, config: Any) -> Any:
    """It is handed the weights, not their folder, so that it reads only what the fingerprint covers."""
    weights = files.weights()
    with _quietly() as transformers:
        kind = transformers.MODEL_MAPPING[type(config)]
        model, report = kind.from_pretrained(
            None,
            config=config,
            state_dict=weights,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            # By default it may replace layers by code that it fetches from the Hub.
            use_kernels=False,
            **_without_pooler(kind),
        )
    # transformers would leave these random.
    unloaded = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if lacking := [name for name, _ in model.named_parameters() if name in unloaded]:
        raise ValueError(f"it has no weights that fit {lacking[0]}")
    return model


def _without_pooler(kind: Any) -> dict[str, bool]:
    """Where that layer is optional, checkpoints mostly lack it."""
    return {"add_pooling_layer": False} if "add_pooling_layer" in inspect.signature(kind).parameters else {}


@contextmanager
def _quietly() -> Iterator[Any]:
    """transformers, with no progress bar and no report of unused weights. Global state is put back."""
    # Photos are framed in threads, which `seeded` also makes take turns.
    with seeded(0):
        import transformers

        logging = transformers.logging
        level = logging.get_verbosity()
        hook = logging.set_tqdm_hook(lambda bar, given, options: bar(*given, **options | {"disable": True}))
        logging.set_verbosity_error()
        try:
            yield transformers
        finally:
            logging.set_verbosity(level)
            logging.set_tqdm_hook(hook)


def _refusal(files: ModelFiles, cause: str) -> UserError:
    family = files.config.get("model_type", "unknown")
    return UserError(f"The backbone {files.name} is a {family} model, {cause}. Choose another.")
