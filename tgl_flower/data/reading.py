"""Any source, as the sheets of its training and test sets."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa

from tgl_flower.data.records import Sheet, some
from tgl_flower.data.sheets import arrow_sheet, read_sheet
from tgl_flower.data.versions import files_in
from tgl_flower.errors import SettingError

Splits = dict[str, list[Sheet]]

TABLES = {".csv", ".tsv", ".jsonl", ".ndjson", ".parquet"}
IMAGES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
IMAGES |= {".pbm", ".pgm", ".ppm", ".heic"}
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
}


def read(data: str, state: str, label: str, notes: list[str]) -> tuple[list[Sheet], list[Sheet]]:
    """The training set, and the test set, which is empty if the source has none with labels."""
    path = Path(data)
    splits = _read_local(path, label, notes) if path.exists() else _read_hub(data, state)
    splits = {name: [s for s in sheets if len(s.frame)] for name, sheets in splits.items()}
    train = splits.pop(next(iter(splits)) if len(splits) == 1 else "train", [])
    if not train:
        others = f", only: {some(list(splits))}" if splits else ""
        raise SettingError(
            f"The dataset {data} has no rows to train on{others}. Give a file with a header and "
            "rows, or a folder with a file or subfolder named train."
        )
    for name in sorted(splits.keys() & {"test", "validation"}):
        labels = [sheet.texts(label) for sheet in splits[name] if sheet.matches(label)]
        if not all(each.isin(["", "-1"]).all() for each in labels):  # -1 is a withheld label
            if name != "test":
                notes.append("The validation split serves as the test set.")
            return train, splits[name]
        notes.append(f"The {name} split has no {label!r}, and is not used.")
    return train, []


def _read_local(path: Path, label: str, notes: list[str]) -> Splits:
    if not path.is_dir():
        return {"train": [read_sheet(path, label)]}
    files = files_in(path)
    tables = [file.relative_to(path) for file in files if file.suffix.lower() in TABLES]
    images = [file.relative_to(path) for file in files if file.suffix.lower() in IMAGES]
    card = path / "README.md"
    described = card.exists() and re.search(rb"(?m)^configs:", card.read_bytes())
    if described or not (tables or images) or any(file.stem == "metadata" for file in tables):
        # The library's own cache goes by dates alone, and could answer with older rows.
        return _read_with_datasets(str(path), download_mode="force_redownload")
    if len(images) > len(tables):
        return _read_image_folder(path, images, notes)
    if len({file.with_suffix("") for file in tables}) < len(tables):
        raise SettingError(
            f"{path} has a table in two formats, among: {some(tables)}. Keep one, or set data to "
            "one file."
        )
    rest = None if "train" in map(_split_named, tables) else "train"
    splits = _grouped({file: _split_named(file) or rest for file in tables}, notes)
    return {
        name: [read_sheet(path / file, label) for file in each] for name, each in splits.items()
    }


def _read_image_folder(path: Path, images: list[Path], notes: list[str]) -> Splits:
    """CLASS/IMAGE, or SPLIT/CLASS/IMAGE. The depth tells a split from a class named train."""
    split = any(len(file.parts) > 2 and _split_named(file.parts[0]) == "train" for file in images)
    names = {
        file: (_split_named(file.parts[0]) if split else "train") if len(file.parts) > 1 else None
        for file in images
    }
    kinds = {file: "/".join(file.parts[split:-1]) for file in images if names[file]}
    classes = sorted(set(kinds.values()) - {""})
    if all(map(_split_named, classes)) or any("/" in kind for kind in classes):
        raise SettingError(
            f"The folders of {path} do not say which class each image has. Arrange them as "
            "CLASS/IMAGE, or as train/CLASS/IMAGE and test/CLASS/IMAGE."
        )
    numbers = {kind: number for number, kind in enumerate(classes)}

    def sheet(files: list[Path]) -> Sheet:
        cells = [{"bytes": b"", "path": str(path / file)} for file in files]
        table = pa.table({"image": cells, "label": [numbers.get(kinds[file]) for file in files]})
        frame = table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(list(map(str, files)))
        return Sheet(str(path), frame, "file", class_names={"label": classes})

    return {name: [sheet(files)] for name, files in _grouped(names, notes).items()}


def _split_named(path: Path | str) -> str | None:
    words = re.findall("[a-z]+", str(path).lower())
    return next(filter(None, map(SPLIT_NAMES.get, words)), None)


def _grouped(names: dict[Path, str | None], notes: list[str]) -> dict[str, list[Path]]:
    if unused := [file for file, name in names.items() if not name]:
        notes.append(f"Not used, being in no split or class: {some(unused, 5)}.")
    return {
        split: [file for file, name in names.items() if name == split]
        for split in dict.fromkeys(filter(None, names.values()))
    }


def _read_hub(name: str, commit: str) -> Splits:
    import datasets
    from huggingface_hub import constants, get_session

    # The Hub's client would retry aloud for half a minute before it tried its cache.
    try:
        get_session().head(constants.ENDPOINT, timeout=10)
    except Exception:  # its type depends on which HTTP library the client uses
        constants.HF_HUB_OFFLINE = datasets.config.HF_HUB_OFFLINE = True
    return _read_with_datasets(name, revision=commit or None)


def _read_with_datasets(data: str, **options: str | None) -> Splits:
    import datasets  # takes most of a second, which other sources need not pay

    try:
        if Path(data, "dataset_dict.json").exists() or Path(data, "state.json").exists():
            loaded = datasets.load_from_disk(data)
        else:
            loaded = datasets.load_dataset(data, **options)
    except Exception as error:  # the library lets its back ends' many errors through
        what = "folder" if Path(data).is_dir() else "name is not a local path, and"
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise SettingError(
            f"Cannot load the dataset {data}: this {what} could not be read by Hugging Face "
            f"datasets ({reason}). Set data to a Hub id that you can reach, a CSV, Parquet or "
            "JSON Lines file, or a folder of those or of images."
        ) from error
    splits = loaded if isinstance(loaded, dict) else {"train": loaded}
    return {
        SPLIT_NAMES.get(name, name): [arrow_sheet(f"the {name} split of {data}", each.data.table)]
        for name, each in splits.items()
    }
