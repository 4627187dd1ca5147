"""How files are to be read."""

from dataclasses import dataclass, field, replace

from leafscar.errors import InvalidArgument
from leafscar.readers import limits


@dataclass(frozen=True)
class Reading:
    """Every reader gets it, and hands it on to a file's attachments and members."""

    encoding: str | None = None
    """That of every text that is not UTF-8, in place of what is detected or declared."""
    ocr: bool = False
    """Whether scans and images are read."""
    ocr_language: str = "eng"
    """Tesseract's name for it, or several joined by `+`."""
    depth: int = 0
    """How many messages and archives hold the file."""
    unpacked: limits.Unpacked = field(default_factory=limits.Unpacked, compare=False)
    """What those have unpacked so far."""

    def within(self) -> "Reading":
        """For what the file holds."""
        if self.depth >= limits.MAX_MAIL_DEPTH:
            raise InvalidArgument(
                f"It nests more than {limits.MAX_MAIL_DEPTH} messages or archives. Save the inner ones apart."
            )
        return replace(
            self, depth=self.depth + 1, unpacked=self.unpacked if self.depth else limits.Unpacked()
        )


USUAL = Reading()
