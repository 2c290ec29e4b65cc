"""SigLIP (Zhai et al., 2023) through transformers, on the CPU. Only this module needs the extra `vision`."""

import io
from collections.abc import Sequence

import numpy as np
import torch
import transformers

from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, OutsideFailure
from dworld_cli.formats.storage import files
from dworld_cli.formats.storage.home import home

PROMPTS = ("a photo of a {}.", "{}")
"""The first suits a thing's shape, and the second what is printed on it."""


class Siglip:
    def __init__(self, source: str) -> None:
        """`source` is a model's name on the Hugging Face hub, or a folder. No code or pickle of its own is run."""
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            if config.model_type != "siglip":
                raise BadInput(f"recogniser={source}: is a {config.model_type} model, and not a SigLIP one")
            # Three times as fast where the processor has it, and the logits move by less than 0.2.
            half = any(torch.cpu.get_capabilities().get(each) for each in ("avx512_bf16", "amx_bf16"))
            self._model = transformers.AutoModel.from_pretrained(
                source, config=config, use_safetensors=True, dtype=torch.bfloat16 if half else torch.float32
            ).eval()
            self._processor = transformers.AutoProcessor.from_pretrained(source, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise OutsideFailure(f"cannot load the recogniser {source!r}: {error}") from error

    def is_word(self, word: str) -> bool:
        """Whether it is common enough to be one token."""
        return len(self._processor.tokenizer.tokenize(word)) == 1

    @torch.inference_mode()
    def pictures(self, pictures: Sequence[Array]) -> Array:
        """Unit embeddings."""
        pixels = self._processor(images=list(pictures), return_tensors="pt").pixel_values
        return _unit(self._model.get_image_features(pixel_values=pixels.to(self._model.dtype)))

    @torch.inference_mode()
    def names(self, names: Sequence[str]) -> Array:
        """The mean over PROMPTS."""
        texts = [prompt.format(name) for name in names for prompt in PROMPTS]
        tokens = self._processor(text=texts, padding="max_length", truncation=True, return_tensors="pt")
        return _unit(self._model.get_text_features(**tokens)).reshape(len(names), len(PROMPTS), -1).mean(1)

    def stored_names(self, names: Sequence[str]) -> Array:
        """For a list that never changes, which would take some seconds each time."""
        weights = self._model.text_model.head.weight.detach().float().numpy().tobytes()
        path = home() / "recogniser" / f"{files.digest(repr((PROMPTS, names)).encode() + weights)}.npy"
        if not path.exists():
            np.save(content := io.BytesIO(), self.names(names))
            files.write_bytes(path, content.getvalue())
        return np.load(io.BytesIO(files.read_bytes(path, limits.ARRAY_BYTES)))

    def logits(self, pictures: Array, names: Array) -> Array:
        """(..., names) log-odds that a name is a picture's caption."""
        return pictures @ names.T * self._model.logit_scale.exp().item() + self._model.logit_bias.item()


def _unit(features: "transformers.modeling_outputs.BaseModelOutputWithPooling") -> Array:
    assert features.pooler_output is not None
    return torch.nn.functional.normalize(features.pooler_output.float()).numpy()
