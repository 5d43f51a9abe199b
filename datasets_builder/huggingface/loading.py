"""From a model's name to its modules, with no weights and no remote code."""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tfe_trl.datasets_builder.huggingface.download import download_config
from tfe_trl.datasets_builder.no_task import summary
from tfe_trl.errors import TfeError
from tfe_trl.spec.keys import did_you_mean

MAX_CONFIG_BYTES = 10_000_000


def read_config(model: str, file: Path | None, known: Iterable[str] = ()) -> dict[str, Any]:
    """From `file`, else the model's local folder, else the Hub. `known` are names that may have been meant."""
    local = file or (Path(model) if Path(model).is_dir() else None)
    with quietly():
        path = local or download_config(model, known)
    path = path / "config.json" if path.is_dir() else path
    what = path if local else f"The config.json of {model}"
    try:
        with path.open("rb") as stream:
            config = json.loads(stream.read(MAX_CONFIG_BYTES))
    except OSError as error:
        raise TfeError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise TfeError(f"{what} is not valid JSON ({error}).") from None
    if not isinstance(config, dict) or not isinstance(config.get("model_type"), str):
        if isinstance(config, dict) and "auto_map" in config:
            raise _needs_remote_code(model)
        raise TfeError(f'{what} is not the configuration of a transformers model: it has no "model_type".')
    return config


def _needs_remote_code(name: str) -> TfeError:
    return TfeError(f"{name} needs remote code, which tfe-trl never runs: use a model built into transformers.")


def build_model(name: str, settings: dict[str, Any]) -> Any:
    """The causal language model on the meta device, in bf16 and in its plainest implementation."""
    import torch
    from transformers import CONFIG_MAPPING

    kind = settings["model_type"]
    if kind not in CONFIG_MAPPING and "auto_map" in settings:
        raise _needs_remote_code(name)
    if kind not in CONFIG_MAPPING:
        advice = did_you_mean(kind, CONFIG_MAPPING.keys(), "; a newer transformers may.")
        raise TfeError(f"transformers does not know the model type {kind[:40]!r} of {name}{advice}")
    # A configuration can name an attention kernel on the Hub, which would be remote code.
    plain = {"attn_implementation": "eager", "experts_implementation": "eager", "dtype": torch.bfloat16}
    try:
        for factory, config in _language_models(_as_transformers_reads(settings)):
            with torch.device("meta"):
                return _text_tower(factory.from_config(config, trust_remote_code=False, **plain)).eval()
    except Exception as error:  # a bad value fails wherever the model's code first uses it
        raise TfeError(f"The configuration of {name} does not build a model ({_fault(error, settings)}).") from None
    if "AutoModelForCausalLM" in (settings.get("auto_map") or ()):
        raise _needs_remote_code(name)
    raise TfeError(f"{name} is a {kind} model, and only causal language models can be pulled.")


def _as_transformers_reads(settings: dict[str, Any]) -> Any:
    """`AutoConfig` reads files only, and may choose another type than the file names, as it does for Ministral."""
    from transformers import AutoConfig

    settings = {name: value for name, value in settings.items() if name != "configuration_files"}  # we have no others
    with TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(settings | {"return_dict": True}))
        return AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)


def _language_models(config: Any) -> Iterator[tuple[Any, Any]]:
    """Each auto class that can build the text tower, with the configuration for it. The smallest model comes first."""
    from transformers import AutoModelForCausalLM, AutoModelForMultimodalLM

    text = config.get_text_config(decoder=True)
    parts = filter(None, (getattr(config, name, None) for name in config.sub_configs))
    holders = (part for part in parts if part.get_text_config(decoder=True) is text)  # such as an omni model's thinker
    candidates: list[tuple[Any, Any]] = [(AutoModelForCausalLM, each) for each in (text, config)]
    if not config.is_encoder_decoder:
        candidates += [(AutoModelForMultimodalLM, each) for each in (*holders, config)]
    return ((factory, each) for factory, each in candidates if type(each) in factory._model_mapping)


def _text_tower(model: Any) -> Any:
    """Some multimodal models insist on an image, and hold a whole language model that does not."""
    text = model.config.get_text_config(decoder=True)
    inner = (m for m in model.modules() if hasattr(m, "get_output_embeddings") and type(m.config) is type(text))
    return next((module for module in inner if module.get_output_embeddings() is not None), model)


def _fault(error: Exception, settings: dict[str, Any]) -> str:
    if isinstance(error, KeyError):
        for setting, value in settings.items():
            if isinstance(value, str) and error.args == (value,):
                return f"transformers knows no {setting[:40]!r} called {value[:40]!r}"
    return summary(error.__cause__ or error)


@contextmanager
def quietly() -> Iterator[None]:
    """Without the model's advice about fast paths and token ids, which is meant for real runs."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
