"""From a model's name to its modules, with no weights and no remote code."""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfe_trl.datasets_builder.errors import summary
from tfe_trl.datasets_builder.huggingface import download_config
from tfe_trl.errors import TfeError
from tfe_trl.spec.keys import nearest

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
            config = json.loads(stream.read(MAX_CONFIG_BYTES), object_hook=_special_float)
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


def _special_float(data: dict[str, Any]) -> Any:
    """transformers saves infinity as {"__float__": "Infinity"}."""
    return float(str(data["__float__"])) if data.keys() == {"__float__"} else data


def build_model(name: str, settings: dict[str, Any]) -> Any:
    """The causal language model on the meta device, in its plainest implementation."""
    import torch
    from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM

    kind = settings["model_type"]
    if kind not in CONFIG_MAPPING and "auto_map" in settings:
        raise _needs_remote_code(name)
    if kind not in CONFIG_MAPPING:
        close = nearest(kind, CONFIG_MAPPING.keys())
        advice = f"did you mean {' or '.join(close)}?" if close else "a newer transformers may."
        raise TfeError(f"transformers does not know the model type {kind[:40]!r} of {name}; {advice}")
    # A configuration can name an attention kernel on the Hub, which would be remote code.
    plain = {"attn_implementation": "eager", "experts_implementation": "eager", "dtype": torch.float32}
    try:
        config = CONFIG_MAPPING[kind].from_dict(settings | {"return_dict": True})
        text = config.get_text_config(decoder=True)
        config = text if type(text) in MODEL_FOR_CAUSAL_LM_MAPPING else config
        if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            if "AutoModelForCausalLM" in (settings.get("auto_map") or ()):
                raise _needs_remote_code(name)
            raise TfeError(f"{name} is a {kind} model, and only causal language models can be pulled.")
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(config, trust_remote_code=False, **plain).eval()
    except TfeError:
        raise
    except Exception as error:  # a bad value fails wherever the model's code first uses it
        raise TfeError(f"The configuration of {name} does not build a model ({_fault(error, settings)}).") from None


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
