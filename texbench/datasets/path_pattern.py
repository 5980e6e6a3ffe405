"""Parsing of `protocol.pattern`, which extracts the class, group and split from a file path."""

import os
import re
from collections.abc import Sequence

from texbench._utils.errors import InputError

_FIELD = re.compile(r"\{(class|group|split)(?::(shortest|longest))?\}")


class PathPattern:
    """A path template such as "{class}_*" or "{class}/{group}/*".

    A pattern without a slash matches the file name, and any other matches the relative path.
    A trailing * can span directories. The file extension is optional. A field such as
    {class:shortest} or {class:longest} selects that match if a name matches ambiguously.

    Attributes
    ----------
    text : str
        The template, with {label} replaced by {class}.
    fields : list of str
        The names of its fields.
    root : str
        Its leading literal directories, with a trailing slash, or an empty string.
    """

    def __init__(self, text: str) -> None:
        self.text = text = re.sub(r"\{label(?=[:}])", "{class", str(text))
        self.fields = [match[1] for match in _FIELD.finditer(text)]
        if not self.fields or len(set(self.fields)) < len(re.findall(r"\{.*?\}", text)):
            raise InputError(
                "protocol.pattern must contain {class}, {group} or {split}, each at most once, and"
                f" * for other text, as in '{{class}}_*' or '{{class}}/{{group}}/*', got {text}"
            )
        tokens = re.split(r"(\{.*?\}|\*)", text)
        self.root = tokens[0][: tokens[0].rfind("/") + 1]
        self._shortest_regex = _compile_tokens(tokens, "shortest")
        self._longest_regex = _compile_tokens(tokens, "longest")

    def match_path(self, name: str) -> dict[str, str] | None:
        """Return the field values in the relative path `name`, or None if it does not match.

        Raise `InputError` if `name` has several readings with different values.
        """
        subject = name if "/" in self.text else name.rpartition("/")[2]
        for text in os.path.splitext(subject)[0], subject:
            longest = self._longest_regex.fullmatch(text)
            if longest and (shortest := self._shortest_regex.fullmatch(text)):
                if shortest.groupdict() != longest.groupdict():
                    raise InputError(self._format_ambiguity(name, shortest, longest))
                return longest.groupdict()
        return None

    def _format_ambiguity(self, name: str, shortest: re.Match[str], longest: re.Match[str]) -> str:
        fields = [field for field in self.fields if shortest[field] != longest[field]]
        readings = []
        for extent, match in ("shortest", shortest), ("longest", longest):
            text = re.sub(rf"\{{({'|'.join(fields)})\}}", rf"{{\1:{extent}}}", self.text)
            values = " and ".join(f"{field}={match[field]}" for field in fields)
            readings.append(f"{format_pattern_override(text)} for {values}")
        return (
            f"protocol.pattern={self.text} matches {name} in two ways; use {', or '.join(readings)}"
        )


def _compile_tokens(tokens: list[str], default_extent: str) -> re.Pattern[str]:
    """Compile a pattern in which each field without an extent has `default_extent`.

    A wildcard has the opposite extent of the next field. A final wildcard spans directories.
    """
    regex, is_longest = "", True
    for token in filter(None, reversed(tokens)):
        if field := _FIELD.fullmatch(token):
            is_longest = (field[2] or default_extent) == "longest"
            regex = f"(?P<{field[1]}>[^/]+{'' if is_longest else '?'}){regex}"
        elif token == "*":
            regex = f"[^/]*{'?' if is_longest else ''}{regex}" if regex else ".*"
        else:
            regex = re.escape(token) + regex
    return re.compile(regex)


def format_pattern_override(pattern: str) -> str:
    """Return the quoted command-line argument that sets `protocol.pattern` to `pattern`."""
    return f"'protocol.pattern={pattern}'"


def suggest_pattern(names: Sequence[str]) -> str:
    """Return a pattern for an error message, using the separator before the numbers in `names`."""
    stems = [os.path.splitext(name.rpartition("/")[2])[0] for name in names]
    separators = {match and match[1] for match in (re.fullmatch(r".+?(\D)\d+", s) for s in stems)}
    separator = (separators.pop() if len(separators) == 1 else None) or "_"
    extent = ":longest" if any(stem.count(separator) > 1 for stem in stems) else ""
    return f"{{class{extent}}}{separator}*"
