"""The text of a file in the home, or a clear reason why it cannot be had."""

from pathlib import Path

from onelane.jobs.errors import ConfigError

_LARGEST = 1024 * 1024


def read_text(file: Path) -> str | None:
    """The file's text, or None if there is no such file."""
    try:
        if file.stat().st_size > _LARGEST:
            raise ConfigError(f"{file} is over the limit of 1 MB. Move long scripts or values to files of their own.")
        return file.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"{file} cannot be read: {error.strerror}. Make it a file that you may read.") from error
