"""Brings in what other programs wrote: transcripts, message lists and Markdown."""

from everlog.integrations.importing.files import files_under, import_files, read_runs
from everlog.integrations.importing.names import project_of
from everlog.integrations.importing.results import WAS_ERASED, FileReport, Run
from everlog.integrations.importing.transcripts import capture

__all__ = ["WAS_ERASED", "FileReport", "Run", "capture", "files_under", "import_files", "project_of", "read_runs"]
