"""Results as files for other people: CSV, JSON, a workbook or a web page."""

from dpopt.reporting.writing import check_output, write

__all__ = ["check_output", "write"]
