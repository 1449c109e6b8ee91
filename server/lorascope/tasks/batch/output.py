"""The file of results. At every moment it has at most one for each id, and one run writes to it."""

import fcntl
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from lorascope.core.errors import StartupError, quoted
from lorascope.tasks.batch.formats import Format, Result
from lorascope.tasks.batch.items import Input, Item, OutputRefusedError, StoppedError
from lorascope.tasks.batch.ledger import Ledger
from lorascope.tasks.batch.record import Record, read_record, write_record
from lorascope.tasks.client.client import Json, Reply

START_OVER = "choose another output, or remove this one"
QUESTION_PARTS = {"prompt": "prompt", "schema": "schema", "fields": "adapter or request"}


class Output:
    def __init__(self, path: Path, form: Format, question: Json | None) -> None:
        self.path, self.format = path, form
        self.record = Record(question=question)
        self.succeeded = self.failed = 0
        self._file = _locked(path)
        self._end = 0  # Of the last complete result.
        self._has_failures_to_drop = False
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._file, self._writing():
            if not os.fstat(self._file.fileno()).st_size and _is_at(self._file, self.path):
                self.path.unlink()
            os.fsync(self._file.fileno())

    def review(self, source: Input, ledger: Ledger, retries: bool) -> None:
        """Note what earlier runs have done, or refuse their results. Nothing is written yet."""
        if not self.path.stat().st_size:
            return
        with self._writing():
            earlier = read_record(self.path)
        self._check_question(earlier.question, retries)
        self.record = earlier.model_copy(update={"question": self.record.question})
        for _, result, end in self._results():
            self._end = end
            if result.has_failed and retries:
                self._has_failures_to_drop = True
            else:
                self._check_result(result, source, ledger)
                self._count(result.has_failed)

    def begin(self) -> None:
        """Take away what is incomplete, and the failures that are to be tried again."""
        self.save_record()
        with self._writing():
            self._file.truncate(self._end)
            if self._has_failures_to_drop:
                self._drop_failures()

    def save_record(self) -> None:
        with self._lock, self._writing():
            write_record(self.path, self.record.model_copy(deep=True))

    def append(self, item: Item, reply: Reply) -> Reply:
        """Returns the reply as it was written."""
        reply = self.format.judged(reply)
        result_id = self.record.result_id(item.custom_id, item.digest)
        content = self.format.encode(result_id, item, reply)
        with self._lock, self._writing():
            if not _is_at(self._file, self.path):
                raise StoppedError(f"{self.path} was moved or replaced during the run.")
            content = content if self._end else self.format.header + content
            try:
                _write(self._file, content)
            except OSError:
                self._file.truncate(self._end)
                raise
            self._end += len(content)
            self._count(reply.error is not None)
        return reply

    def _count(self, has_failed: bool) -> None:
        self.failed += has_failed
        self.succeeded += not has_failed

    def _check_question(self, earlier: Json | None, retries: bool) -> None:
        """A retry may allow more tokens, since too few are a cause of failure."""
        asked, what = self.record.question, "input"
        if asked and earlier:
            if retries:
                asked, earlier = _without_token_limit(asked), _without_token_limit(earlier)
            what = next((w for k, w in QUESTION_PARTS.items() if asked[k] != earlier.get(k)), what)
        if asked != earlier:
            raise OutputRefusedError(
                f"{self.path} has the results of another {what}: {START_OVER}."
            )

    def _check_result(self, result: Result, source: Input, ledger: Ledger) -> None:
        name = quoted(result.custom_id)
        if not ledger.find(result.custom_id):
            fault = f"this one has no {name}"
        elif result.id != self.record.result_id(
            result.custom_id, source.digest_of(result.custom_id)
        ):
            fault = f"{name} was not what it is now"
        elif not ledger.mark_done(result.custom_id):
            raise OutputRefusedError(f"{self.path} has two results for {name}: remove one.")
        else:
            return
        remedy = "If you have mended what failed, give --retry-failed. Otherwise, "
        remedy = remedy + START_OVER if result.has_failed else START_OVER.capitalize()
        raise OutputRefusedError(f"{self.path} belongs to another input: {fault}. {remedy}.")

    def _results(self) -> Iterator[tuple[bytes, Result, int]]:
        """Each with where it ends. An editor may leave an empty line where one was deleted."""
        header = self.format.header
        with self.path.open("rb") as file:
            if not header.startswith(file.read(len(header))):
                raise self._edited(1)
            line, end = 1 + header.count(b"\n"), len(header)
            for content in self.format.split(file):
                end += len(content)
                try:
                    result = self.format.decode(content) if content.strip() else None
                except ValueError:
                    raise self._edited(line) from None
                if result:
                    yield content, result, end
                line += content.count(b"\n")

    def _edited(self, line: int) -> OutputRefusedError:
        return OutputRefusedError(
            f"Line {line} of {self.path} is not as `lorascope batch` wrote it. If another program "
            f"has saved the file, it cannot be resumed: {START_OVER}."
        )

    def _drop_failures(self) -> None:
        draft = self.path.with_name(f".{self.path.name}.retry")
        copy = _locked(draft)  # So that the lock moves with the name.
        try:
            copy.truncate(0)
            shutil.copymode(self.path, draft)
            _write(copy, self.format.header)
            for content, result, _ in self._results():
                _write(copy, b"" if result.has_failed else content)
            os.fsync(copy.fileno())
            draft.replace(self.path)
            self._file, copy = copy, self._file
            self._end = self.path.stat().st_size
        finally:
            copy.close()
            draft.unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            name = error.filename or self.path
            raise StoppedError(f"Cannot write to {name}: {error.strerror}.") from error


def _without_token_limit(question: Json) -> Json:
    return question | {"fields": question.get("fields", {}) | {"max_tokens": None}}


def _locked(path: Path) -> FileIO:
    if path.exists() and not path.is_file():
        raise StartupError(f"{path} is not a file, and only a file can be resumed: name one.")
    try:
        file = FileIO(path, "a")
    except OSError as error:
        raise StartupError(f"Cannot write to {path}: {error.strerror}.") from error
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not _is_at(file, path):  # The run that held it has just replaced it.
            raise BlockingIOError
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError):
            raise StartupError(f"Another run is writing to {path}: let it end.") from None
        raise StartupError(
            f"Cannot lock {path} ({error.strerror}): choose an output on another disk."
        ) from error
    return file


def _is_at(file: FileIO, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _write(file: FileIO, content: bytes) -> None:
    """A disk that is nearly full takes a part."""
    rest = memoryview(content)
    while rest:
        rest = rest[file.write(rest) :]
