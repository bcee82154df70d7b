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
    splits = _read_local(path, label) if path.exists() else _read_hub(data, state)
    splits = {name: [s for s in sheets if len(s.frame)] for name, sheets in splits.items()}
    train = splits.pop(next(iter(splits)) if len(splits) == 1 else "train", [])
    if not train:
        others = f", only: {some(list(splits))}" if splits else ""
        raise SettingError(
            f"The dataset {data} has no rows to train on{others}. Give a file with a header and "
            "rows, or a folder with a file or subfolder named train."
        )
    for name in sorted(splits.keys() & {"test", "validation"}):
        if any(sheet.matches(label) and sheet.texts(label).ne("").any() for sheet in splits[name]):
            if name != "test":
                notes.append("The validation split serves as the test set.")
            return train, splits[name]
        notes.append(f"The {name} split has no {label!r}, and is not used.")
    return train, []


def _read_local(path: Path, label: str) -> Splits:
    if not path.is_dir():
        return {"train": [read_sheet(path, label)]}
    files = files_in(path)
    tables = [file for file in files if file.suffix.lower() in TABLES]
    images = [file for file in files if file.suffix.lower() in IMAGES]
    card = path / "README.md"
    described = card.exists() and re.search(rb"(?m)^configs:", card.read_bytes())
    if described or not (tables or images) or any(file.stem == "metadata" for file in tables):
        # The library's own cache goes by dates alone, and could answer with older rows.
        return _read_with_datasets(str(path), download_mode="force_redownload")
    if len(images) > len(tables):
        return _read_image_folder(path, images)
    splits: dict[str, list[Path]] = {}
    for file in tables:
        words = re.findall("[a-z]+", str(file.relative_to(path)).lower())
        splits.setdefault(next(filter(None, map(SPLIT_NAMES.get, words)), ""), []).append(file)
    for each in splits.values():
        if len({file.with_suffix("") for file in each}) < len(each):
            raise SettingError(
                f"{path} has a table in two formats: {some([file.name for file in each])}. Keep "
                "one, or set data to one file."
            )
    if len(splits) > 1:
        splits.pop("", None)
    return {name: [read_sheet(file, label) for file in each] for name, each in splits.items()}


def _read_image_folder(path: Path, images: list[Path]) -> Splits:
    """CLASS/IMAGE, or SPLIT/CLASS/IMAGE. The depth tells a split from a class named train."""
    folders = {image: image.relative_to(path).parts[:-1] for image in images}
    split = any(len(f) > 1 and SPLIT_NAMES.get(f[0].lower()) == "train" for f in folders.values())
    rows: dict[str, dict[Path, str | None]] = {}
    for image, parts in folders.items():
        if parts and (name := SPLIT_NAMES.get(parts[0].lower()) if split else "train"):
            rows.setdefault(name, {})[image] = parts[split] if len(parts) > split else None
    if not rows:
        raise SettingError(f"The images in {path} have no classes. Give each class a subfolder.")
    classes = sorted({kind for each in rows.values() for kind in each.values() if kind})
    numbers = {kind: number for number, kind in enumerate(classes)}

    def sheet(kinds: dict[Path, str | None]) -> Sheet:
        cells = [{"bytes": b"", "path": str(image)} for image in kinds]
        table = pa.table({"image": cells, "label": [numbers.get(k or "") for k in kinds.values()]})
        frame = table.to_pandas(types_mapper=pd.ArrowDtype)
        frame.index = [str(image.relative_to(path)) for image in kinds]
        return Sheet(str(path), frame, "file", class_names={"label": classes})

    return {name: [sheet(kinds)] for name, kinds in rows.items()}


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
