"""Which files beside a model's weights belong to the model. A folder may also hold secrets, logs and old weights."""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from fusionverify.adapters.architectures import flattened

_FILES = (
    *(
        "config.json",
        "generation_config.json",
        "modelcard.json",
        "readme.md",
        "licen[sc]e*",
        "notice*",
        "use_policy*",
    ),
    *("*tokenizer*.json", "tokenizer.model*", "*.tokenizer", "*.model", "*.spm", "*.tiktoken", "tekken.json"),
    *("*vocab*.json", "*vocab*.txt", "merges.txt", "bpe.codes", "dict.txt", "added_tokens.json"),
    *(
        "special_tokens_map.json",
        "normalizer.json",
        "emoji.json",
        "byte_maps.json",
        "word_*.json",
        "alphabet.json",
    ),
    *("*processor_config.json", "chat_template.json", "*.jinja", "speaker_embeddings_path.json"),
    *("modules.json", "sentence_*config.json", "config_sentence_transformers.json", "router_config.json"),
)
# Those of sentence-transformers, which are numbered, and those of a processor. They may have weights of their own.
_FOLDERS = re.compile(
    r"\d+_[A-Z]\w*|\w*(tokenizer|processor)|additional_chat_templates|language_model|speaker_embeddings"
)
_IN_FOLDERS = ("*.safetensors", "*.bin", "*.npy", "*.arpa", "attrs.json", "unigrams.txt")
_RELATIVE_IMPORT = re.compile(
    r"^\s*from\s+\.(\w[\w.]*)\s+import|^\s*from\s+\.\s+import\s+([\w, ]+)", re.MULTILINE
)


def _json(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None


def _code(folder: Path) -> set[Path]:
    """The modules that the configs name under `auto_map`, and those that they import. None is run."""
    waiting = []
    for config in map(_json, folder.glob("*config.json")):
        for key, value in flattened(config) if isinstance(config, dict) else ():
            if "auto_map" in key or key.endswith(".impl"):
                waiting += [
                    str(each).rpartition(".")[0] for each in (value if isinstance(value, list) else [value])
                ]
    modules = _json(folder / "modules.json")
    for module in modules if isinstance(modules, list) else ():
        waiting += [str(module.get("type")).rpartition(".")[0]] if isinstance(module, dict) else []
    found = set()
    while waiting:
        parts = waiting.pop().rpartition("--")[2].split(".")
        if not all(map(str.isidentifier, parts)):
            continue
        file = folder.joinpath(*parts).with_suffix(".py")
        if file.is_file() and file not in found:
            found.add(file)
            for module, listed in _RELATIVE_IMPORT.findall(file.read_text(errors="replace")):
                waiting += [".".join([*parts[:-1], name]) for name in re.findall(r"[\w.]+", module or listed)]
    return found


def _matching(folder: Path, patterns: tuple[str, ...]) -> Iterator[Path]:
    for entry in folder.iterdir():
        is_hidden = entry.name.startswith(".") or entry.resolve().name.startswith(".")
        if (
            entry.is_file()
            and not is_hidden
            and any(fnmatchcase(entry.name.lower(), each) for each in patterns)
        ):
            yield entry


def model_files(folder: Path) -> list[Path]:
    """Relative to the folder, and without the model's own weights."""
    found = {*_matching(folder, _FILES), *_code(folder)}
    for entry in folder.iterdir():
        if entry.is_dir() and _FOLDERS.fullmatch(entry.name):
            inner = [entry, *(each for each in entry.glob("[!.]*") if each.is_dir())]
            found |= {file for each in inner for file in _matching(each, _FILES + _IN_FOLDERS)}
    return sorted(file.relative_to(folder) for file in found)
