"""Write all of a subcommand's files or none, and overwrite files only on request."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sctrees._base.log import logger


@contextmanager
def stage_outputs(
    output_directory: Path, file_names: Sequence[str], input_paths: Sequence[Path], overwrite: bool
) -> Iterator[Path]:
    """Yield a hidden staging directory, whose files are moved to `output_directory` if the block succeeds.

    `file_names` lists every file that the subcommand can write. Those that an earlier run wrote and this one does not
    are removed, since they describe another result. An unusable `output_directory` raises an `OSError` on entry.
    """
    output_directory = output_directory.expanduser()
    if output_directory.exists() and not output_directory.is_dir():
        raise NotADirectoryError(f"`output_directory` must be a directory, but {output_directory} is a file.")
    _validate_targets(output_directory, file_names, input_paths, overwrite)
    new_directories = [path for path in (output_directory, *output_directory.parents) if not path.exists()]
    try:
        try:
            output_directory.mkdir(parents=True, exist_ok=True)
            temporary_directory = TemporaryDirectory(prefix=".sctrees-", dir=output_directory)
        except OSError as error:
            raise OSError(f"Cannot write to {output_directory}: {error.strerror}.") from None
        with temporary_directory as absolute_path:
            staging_directory = output_directory / Path(absolute_path).name  # messages show the path as it was passed
            yield staging_directory
            _validate_targets(
                output_directory, file_names, input_paths, overwrite
            )  # a concurrent run may have finished
            written_names = [name for name in file_names if (staging_directory / name).exists()]
            for name in file_names:
                if name in written_names:
                    (staging_directory / name).replace(output_directory / name)
                else:
                    (output_directory / name).unlink(missing_ok=True)
        logger.info("wrote to %s: %s", output_directory, ", ".join(written_names))
    except BaseException:
        for directory in new_directories:
            with suppress(OSError):
                directory.rmdir()
        raise


def _validate_targets(
    output_directory: Path, file_names: Sequence[str], input_paths: Sequence[Path], overwrite: bool
) -> None:
    existing_paths = [path for name in file_names if (path := output_directory / name).exists(follow_symlinks=False)]
    for path in existing_paths:
        if path.is_dir():
            raise IsADirectoryError(f"Cannot write {path}: it is a directory. Choose another `output_directory`.")
        if path.exists() and any(input_path.exists() and path.samefile(input_path) for input_path in input_paths):
            raise FileExistsError(f"The results would replace the input {path}. Choose another `output_directory`.")
    if existing_paths and not overwrite:
        raise FileExistsError(f"{existing_paths[0]} exists. Choose another `output_directory`, or pass `overwrite`.")
